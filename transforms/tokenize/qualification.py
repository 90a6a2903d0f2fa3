"""Decides, before a run, whether the fast encoder may be used."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from tokenloom.transforms.core.choices import EncoderChoice
from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rules import LOGIC_VERSION, Rules
from tokenloom.transforms.encoders.audit import AuditedEncoder, probe_texts
from tokenloom.transforms.encoders.encoder import EncodeError, Mismatch, Unsupported
from tokenloom.transforms.encoders.fast import library_versions
from tokenloom.transforms.encoders.fast.byte_level import LARGE_VOCABULARY
from tokenloom.transforms.encoders.loading import Encoders, TextEncoder, load_encoders
from tokenloom.transforms.encoders.staged import StagedTokenizer, cache_folder
from tokenloom.transforms.encoders.text_column import TextColumn
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize.record_tokenizer import tokenize_with

# About a tenth of a second of the reference's time.
_SAMPLE_BYTES = 200_000
# The reference encodes about this much while a fast encoder loads one token of its vocabulary.
_BYTES_TO_REPAY_A_TOKEN = 12


@dataclass(frozen=True)
class Qualification:
    # AUTO where the fast encoder passed.
    encoder: EncoderChoice
    # Why it is not used, unless the user asked for that.
    note: str | None = None


def repays_loading(staged: StagedTokenizer, input_bytes: int) -> bool:
    """Whether a fast encoder saves more time on the input than it takes to load and to check."""
    is_large = staged.vocab_size >= LARGE_VOCABULARY
    return not is_large or input_bytes > _BYTES_TO_REPAY_A_TOKEN * staged.vocab_size


def qualify(
    staged: StagedTokenizer, rules: Rules, storage: Storage, sample: Records
) -> Qualification:
    """Decides which encoder a run uses. The fast encoder must equal the reference on the probe
    texts, and on the start of `sample`.

    Verdicts are cached, so a run on the same input loads no encoder for this.
    """
    if rules.encoder is EncoderChoice.REFERENCE:
        return Qualification(EncoderChoice.REFERENCE)
    fault = _fault(staged, rules, storage, _start_of(sample))
    if not fault:
        return Qualification(EncoderChoice.AUTO)
    note = f"The slower reference encoder is used, because {fault}."
    return Qualification(EncoderChoice.REFERENCE, printable(note))


def _fault(staged: StagedTokenizer, rules: Rules, storage: Storage, sample: Records) -> str:
    texts = probe_texts(staged.control_strings + staged.added_strings)
    libraries = (library_versions(), LOGIC_VERSION)
    return _cached_verdict(
        (libraries, staged.vocabulary_fingerprint, texts),
        lambda: _fault_on_texts(load_encoders(staged, storage), texts),
    ) or _cached_verdict(
        (libraries, staged.fingerprint, rules, sample.values),
        lambda: _fault_on_records(staged, rules, load_encoders(staged, storage), sample),
    )


def _fault_on_texts(encoders: Encoders, texts: list[str]) -> str:
    column = TextColumn.of(texts, [range(0, len(text) + 1, 3) for text in texts])
    try:
        _fully_audited(encoders).encode_column(column)
    except Unsupported as reason:
        return str(reason)
    except (Mismatch, EncodeError) as reason:
        return f"{encoders.fast.name} failed on the probe texts: {reason}"
    return ""


def _fault_on_records(
    staged: StagedTokenizer, rules: Rules, encoders: Encoders, sample: Records
) -> str:
    try:
        tokenize_with(TextEncoder(staged, encoders, _fully_audited(encoders)), rules, sample)
    except Unsupported as reason:
        return str(reason)
    except Mismatch as reason:
        return f"{encoders.fast.name} failed on a sample of the input: {reason}"
    return ""


def _fully_audited(encoders: Encoders) -> AuditedEncoder:
    return AuditedEncoder(encoders.fast, encoders.reference, share=float("inf"))


def _start_of(sample: Records) -> Records:
    """The first records of the sample, less any huge one, which would take the reference
    minutes."""
    chosen, size = [], 0
    for at, record in enumerate(sample.values):
        if size >= _SAMPLE_BYTES:
            break
        if (length := len(repr(record))) <= _SAMPLE_BYTES:
            chosen.append(at)
            size += length
    values, lines = [sample.values[at] for at in chosen], [sample.lines[at] for at in chosen]
    return replace(sample, values=values, lines=lines)


def _cached_verdict(question: object, answer: Callable[[], str]) -> str:
    file = cache_folder("verdicts") / hashlib.sha256(ascii(question).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=str)
    verdict = answer()
    with contextlib.suppress(OSError):
        Storage().write(str(file), msgspec.json.encode(verdict))
    return verdict
