"""One file for each task, which turns its kind of record into rows, and the table of them."""

from collections.abc import Callable

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.batch import RowMaker
from tokenloom.transforms.tokenize.tasks.classify import Classify
from tokenloom.transforms.tokenize.tasks.dpo_compat import DpoCompat
from tokenloom.transforms.tokenize.tasks.preference import Preference
from tokenloom.transforms.tokenize.tasks.prompt import Prompts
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
    Task.PROMPT: Prompts,
}


def row_maker(encoder: TextEncoder, rules: Rules) -> RowMaker:
    return (DpoCompat if rules.compat else _ROW_MAKERS[rules.task])(encoder, rules)
