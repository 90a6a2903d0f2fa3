"""One file for each task, which turns its kind of record into rows, and the table of them."""

from collections.abc import Callable

from tokenloom.transforms.core.choices import EncoderChoice as EncoderChoice
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import printable as printable
from tokenloom.transforms.core.ragged import Ints as Ints
from tokenloom.transforms.core.ragged import ints as ints
from tokenloom.transforms.core.records import Records as Records
from tokenloom.transforms.core.rejects import Reason as Reason
from tokenloom.transforms.core.rejects import Reject as Reject
from tokenloom.transforms.core.rejects import Rejected as Rejected
from tokenloom.transforms.core.rows import ROW_METADATA as ROW_METADATA
from tokenloom.transforms.core.rows import Tokenized as Tokenized
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.audit import AuditedEncoder as AuditedEncoder
from tokenloom.transforms.encoders.encoder import EncodeError as EncodeError
from tokenloom.transforms.encoders.encoder import Mismatch as Mismatch
from tokenloom.transforms.encoders.encoder import Unsupported as Unsupported
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.encoders.loading import load_encoders as load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer as StagedTokenizer
from tokenloom.transforms.storage import Storage as Storage
from tokenloom.transforms.tokenize.batch import Built as Built
from tokenloom.transforms.tokenize.batch import Example as Example
from tokenloom.transforms.tokenize.batch import RowMaker
from tokenloom.transforms.tokenize.tasks.classify import Classify
from tokenloom.transforms.tokenize.tasks.dpo_compat import DpoCompat
from tokenloom.transforms.tokenize.tasks.preference import Preference
from tokenloom.transforms.tokenize.tasks.schema import row_schema as row_schema
from tokenloom.transforms.tokenize.tasks.seq2seq import Seq2Seq
from tokenloom.transforms.tokenize.tasks.sft import Kto, Sft
from tokenloom.transforms.tokenize.tasks.text import Text

_ROW_MAKERS: dict[Task, Callable[[TextEncoder, Rules], RowMaker]] = {
    Task.SFT: Sft,
    Task.PREFERENCE: Preference,
    Task.KTO: Kto,
    Task.CLASSIFY: Classify,
    Task.SEQ2SEQ: Seq2Seq,
    Task.TEXT: Text,
}


def row_maker(encoder: TextEncoder, rules: Rules) -> RowMaker:
    return (DpoCompat if rules.compat else _ROW_MAKERS[rules.task])(encoder, rules)
