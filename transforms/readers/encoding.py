"""Text as people save it, turned into UTF-8 whose lines end in a line feed."""

import codecs
import re
from collections.abc import Iterator

from tokenloom.transforms.readers.errors import Unreadable

# By byte order mark, or by the zeros in the first characters. UTF-32's mark starts as UTF-16's.
# `json.detect_encoding` goes by one zero, and would take a file of 16-bit token ids for text.
_WIDE_ENCODINGS = {
    "utf-32-le": rb"\xff\xfe\0\0|([^\0]\0\0\0){2}",
    "utf-32-be": rb"\0\0\xfe\xff|(\0\0\0[^\0]){2}",
    "utf-16-le": rb"\xff\xfe|([^\0]\0){4}",
    "utf-16-be": rb"\xfe\xff|(\0[^\0]){4}",
}


def find_wide_encoding(start: bytes) -> str | None:
    return next((name for name, mark in _WIDE_ENCODINGS.items() if re.match(mark, start)), None)


def to_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """The text as UTF-8. A lone surrogate stays invalid, so only its record is rejected."""
    try:
        for text in codecs.iterdecode(blocks, encoding, "surrogatepass"):
            yield text.encode(errors="surrogatepass")
    except UnicodeDecodeError as error:
        raise Unreadable(
            f"its {encoding.upper()} text is cut off or corrupt ({error.reason}). Save it again."
        ) from None


def ends_lines_with_cr(start: bytes) -> bool:
    r"""Whether lines end in CR alone, as from a Mac's spreadsheet, whose cells still hold LF.

    >>> ends_lines_with_cr(b'a,b\r1,"x\ny"\r'), ends_lines_with_cr(b"a,b\r\n")
    (True, False)
    """
    first_line = start.partition(b"\n")[0].rstrip(b"\r")
    if b"\r" not in first_line or b"\r\n" in start:
        return False
    return b"\n" not in start or first_line.count(b'"') % 2 == 1


def cr_to_lf(blocks: Iterator[bytes]) -> Iterator[bytes]:
    return (block.replace(b"\r", b"\n") for block in blocks)
