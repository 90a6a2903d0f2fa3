"""Opening a file: its content decides the compression, the encoding and the format."""

import codecs
import contextlib
import importlib
import posixpath
import re
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from tokenloom.transforms.readers import encoding
from tokenloom.transforms.readers.compression import CODECS, decompress, find_codec
from tokenloom.transforms.readers.errors import Unreadable
from tokenloom.transforms.readers.format import Detected, FileStart
from tokenloom.transforms.readers.formats import csv_header, json_document, jsonl, text
from tokenloom.transforms.readers.settings import MIB, Limits
from tokenloom.transforms.readers.window import Window
from tokenloom.transforms.storage import File, Storage, redact

# In order: the first to know a sample reads the file. What none knows is plain text.
TEXT_FORMATS: tuple[Callable[[FileStart], Detected | None], ...] = (
    jsonl.detect,
    json_document.detect_array,
    json_document.detect_objects,
    csv_header.detect,
    json_document.refuse_preamble,
    jsonl.detect_by_suffix,
)
# By their first bytes. Each names a module with `batches`, imported late since pyarrow is slow to.
COLUMNAR_FORMATS = {rb"PAR1[\x00-\x1f]": "parquet", rb"ARROW1\0|\xff\xff\xff\xff": "arrow"}

_OTHER_FILES = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV",
    rb"(?s).{257}ustar[\0 ][0 ]": "a tar archive. Unpack it",
    rb"%PDF-": "a PDF. Save its text",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "a web page, not the data. Download the raw file",
}
_BINARY_SUFFIXES = {".parquet", ".pq", ".arrow", ".feather"}
_COMPRESSED_SUFFIXES = {suffix for codec in CODECS for suffix in codec.suffixes}
_MOST_LAYERS = 3
_MAGIC_SIZE = 512
_SAMPLE_SIZE = 1 << 16
_LARGEST_SAMPLE = MIB


@dataclass(frozen=True)
class TextSource:
    # At the first record.
    window: Window
    detected: Detected
    # The window shows the file's own bytes, so workers can read ranges of it.
    is_plain: bool


@dataclass(frozen=True)
class ColumnarSource:
    stream: IO[bytes]
    format_name: str
    is_plain: bool

    def batches(self, limits: Limits) -> Iterator[Any]:
        module = importlib.import_module(f"{__package__}.{self.format_name}")
        yield from module.batches(self.stream, limits)


@contextlib.contextmanager
def open_source(
    file: File, storage: Storage, limits: Limits
) -> Iterator[TextSource | ColumnarSource]:
    with contextlib.ExitStack() as stack:
        window = Window(stack.enter_context(contextlib.closing(_blocks(file, storage))))
        window, is_plain = _decompressed(window, limits.allowance(file.size))
        start = window.peek(_MAGIC_SIZE)
        name = next((v for magic, v in COLUMNAR_FORMATS.items() if re.match(magic, start)), None)
        if name is None:
            _refuse_other_files(start, file, is_plain)
            yield _text_source(window, _suffix(file.url), is_plain)
        elif is_plain:
            yield ColumnarSource(stack.enter_context(storage.stream(file)), name, is_plain)
        else:
            # Columnar formats are read from their end.
            copy = stack.enter_context(tempfile.TemporaryFile())
            copy.writelines(window.rest())
            copy.seek(0)
            yield ColumnarSource(copy, name, is_plain)


def _blocks(file: File, storage: Storage) -> Generator[bytes, None, None]:
    """A small first request, which is all that most files need, and then a stream."""
    if file.size:
        yield storage.read_range(file, 0, min(_SAMPLE_SIZE, file.size))
    if file.size > _SAMPLE_SIZE:
        with storage.stream(file) as stream:
            stream.seek(_SAMPLE_SIZE)
            while block := stream.read(4 * _SAMPLE_SIZE):
                yield block


def _decompressed(window: Window, allowance: int) -> tuple[Window, bool]:
    for layer in range(_MOST_LAYERS + 1):
        if not (codec := find_codec(window.peek(_MAGIC_SIZE))):
            return window, layer == 0
        window = Window(decompress(window.rest(), codec, allowance))
    raise Unreadable(f"it is compressed more than {_MOST_LAYERS} times over. Decompress it.")


def _refuse_other_files(start: bytes, file: File, is_plain: bool) -> None:
    for magic, description in _OTHER_FILES.items():
        if re.match(magic, start):
            raise Unreadable(f"it is {description}.")
    promised = posixpath.splitext(file.url.lower())[1]
    # Too short for its magic to show, and for a record.
    if is_plain and file.size < 10 and promised in _BINARY_SUFFIXES | _COMPRESSED_SUFFIXES:
        raise Unreadable("it is empty or cut off. Copy or download it again.")


def _suffix(url: str) -> str:
    """
    >>> _suffix("s3://bucket/Chats.CSV.gz")
    '.csv'
    """
    stem, suffix = posixpath.splitext(redact(url).removesuffix("?***").lower())
    return _suffix(stem) if suffix in _COMPRESSED_SUFFIXES else suffix


def _text_source(window: Window, suffix: str, is_plain: bool) -> TextSource:
    if wide := encoding.find_wide_encoding(window.peek(_MAGIC_SIZE)):
        window, is_plain = Window(encoding.to_utf8(window.rest(), wide)), False
    if encoding.ends_lines_with_cr(window.peek(_SAMPLE_SIZE)):
        window, is_plain = Window(encoding.cr_to_lf(window.rest())), False
    data, is_whole = _sample(window)
    unmarked = re.sub(b"^(%b)+" % codecs.BOM_UTF8, b"", data[:9]) + data[9:]
    detected = _detect(FileStart(unmarked, is_whole, suffix))
    detected = replace(detected, start=detected.start + len(data) - len(unmarked))
    window.advance(detected.start)
    return TextSource(window, detected, is_plain)


def _sample(window: Window) -> tuple[bytes, bool]:
    """More where the start is too little to tell JSON Lines from one large object."""
    data = window.peek(_SAMPLE_SIZE)
    is_doubtful = data.count(b"\n") < 2 or (b"{" in data[:8] and b"\n{" not in data)
    size = _LARGEST_SAMPLE if is_doubtful else _SAMPLE_SIZE
    data = window.peek(size)
    return data, len(data) < size


def _detect(sample: FileStart) -> Detected:
    start = sample.data[:4096]
    is_binary = len(re.findall(rb"[\x00-\x08\x0e-\x19]", start)) > max(2, len(start) // 50)
    if is_binary and not jsonl.detect(sample):
        raise Unreadable(
            "it is corrupt, or in none of the formats that can be read: JSON, JSONL, CSV, TSV, "
            "Parquet, Arrow and text, plain or in gzip, zstd, bzip2 or xz."
        )
    found = next(filter(None, (detect(sample) for detect in TEXT_FORMATS)), None)
    if not found and sample.suffix in _BINARY_SUFFIXES:
        shown = start[:40].decode(errors="replace")
        raise Unreadable(f"it is not a {sample.suffix} file, but text that starts {shown!r}.")
    return found or text.detect(sample)
