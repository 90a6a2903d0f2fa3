"""What the readers say about a file that cannot be read, or a record that cannot."""

import contextlib
from collections.abc import Iterator

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.readers.settings import Limits, spell_size
from tokenloom.transforms.storage import redact


class Unreadable(Exception):
    """A fault of a whole file, raised by code that sees only bytes. `naming` adds the file."""

    def __init__(self, detail: str, line: int | None = None) -> None:
        super().__init__(detail)
        self.line = line


@contextlib.contextmanager
def naming(url: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as fault:
        place = redact(url) + ("" if fault.line is None else f", line {fault.line}")
        raise TokenloomError(printable(f"{place}: {fault}")) from None


def grows_too_large(allowance: int) -> Unreadable:
    return Unreadable(
        f"it decompresses to more than {spell_size(allowance)}. "
        "If that is right, set --max-decompressed-size."
    )


def too_large(limits: Limits) -> Rejected:
    return Rejected(
        Reason.RECORD_TOO_LARGE,
        f"The record is larger than {spell_size(limits.max_record_size)}. "
        "If that is right, raise --max-record-size.",
    )


def decode_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(error) from None


def not_utf8(error: UnicodeDecodeError) -> Rejected:
    before = error.object[max(0, error.start - 20) : error.start].decode(errors="ignore")
    return Rejected(
        Reason.INVALID_TEXT,
        f"The byte 0x{error.object[error.start]:02X} after {before!r} is not UTF-8. "
        "If the file is in another encoding, such as Windows-1252, save it as UTF-8.",
    )
