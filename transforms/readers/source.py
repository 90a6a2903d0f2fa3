"""Opening a file: its content decides the compression, the encoding and the format."""

import codecs
import contextlib
import importlib
import posixpath
import re
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import IO, Any

from tokenloom.transforms.core.suffixes import BINARY, FORMATS
from tokenloom.transforms.readers import encoding
from tokenloom.transforms.readers.compression import CODECS, decompress, find_codec
from tokenloom.transforms.readers.cuts import LineFormat
from tokenloom.transforms.readers.errors import Unreadable
from tokenloom.transforms.readers.format import Detected, FileStart, InputFormat, TextFormat
from tokenloom.transforms.readers.formats import csv_header, json_document, json_table, jsonl, text
from tokenloom.transforms.readers.formats.json_pages import JsonPages, with_pages
from tokenloom.transforms.readers.settings import MIB, Limits
from tokenloom.transforms.readers.window import Window
from tokenloom.transforms.storage import File, Storage, naming_full_disk, redact

# In order: the first to know a file's start reads the file. What none knows is plain text.
TEXT_FORMATS: tuple[Callable[[FileStart], Detected | None], ...] = (
    jsonl.detect,
    json_document.detect_array,
    json_table.detect,
    json_document.detect_objects,
    csv_header.detect,
    json_document.refuse_preamble,
    jsonl.detect_by_suffix,
)
# By their first bytes. Each names a module in formats/ that has `schema` and `batches`. It is
# imported only when needed, since pyarrow takes long to import.
COLUMNAR_FORMATS = {rb"PAR1[\x00-\x1f]": "parquet", rb"ARROW1\0|\xff\xff\xff\xff": "arrow"}
_ZIP = b"PK\x03\x04"

_OTHER_FILES = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Office document. Save it as .xlsx or CSV",
    rb"(?s).{257}ustar[\0 ][0 ]": "a tar archive. Unpack it",
    rb"%PDF-": "a PDF. Save its text",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "a web page, not the data. Download the raw file",
}
_COMPRESSED_SUFFIXES = {suffix for codec in CODECS for suffix in codec.suffixes}
_MOST_LAYERS = 3
_MAGIC_SIZE = 512
_SAMPLE_SIZE = 1 << 16
_LARGEST_SAMPLE = MIB


@dataclass(frozen=True)
class TextSource:
    # At the first record.
    window: Window
    format: TextFormat
    # The window shows the file's own bytes, so workers can read ranges of it.
    is_plain: bool
    # The bytes and lines before the first record.
    start: int = 0
    lines_before: int = 0

    @property
    def is_plain_lines(self) -> bool:
        outermost = self.format.pages if isinstance(self.format, JsonPages) else self.format
        return self.is_plain and isinstance(outermost, LineFormat)

    def pieces(self, limits: Limits) -> Iterator[bytes]:
        return self.format.pieces(self.window, limits)


@dataclass(frozen=True)
class ColumnarSource:
    stream: IO[bytes]
    format_name: str
    is_plain: bool
    # How many bytes its rows may have in all.
    allowance: int
    lines_before = 0

    @property
    def is_plain_parquet(self) -> bool:
        return self.is_plain and self.format_name == "parquet"

    @property
    def format(self) -> InputFormat:
        format_: InputFormat = _format_module("arrow").ArrowStream()
        return format_

    def schema(self) -> Any:
        return _format_module(self.format_name).schema(self.stream)

    def pieces(self, limits: Limits, unread: tuple[str, ...] = ()) -> Iterator[bytes]:
        batches = _format_module(self.format_name).batches(self.stream, limits, unread)
        yield from _format_module("arrow").pieces(batches, limits.unit_size, self.allowance)


def _format_module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.formats.{name}")


@contextlib.contextmanager
def open_source(
    file: File, storage: Storage, limits: Limits
) -> Iterator[TextSource | ColumnarSource]:
    allowance = limits.allowance(file.size)
    with contextlib.closing(_blocks(file, storage)) as blocks:
        window, is_plain = _decompressed(Window(blocks), allowance)
        start = window.peek(_MAGIC_SIZE)
        name = next((v for magic, v in COLUMNAR_FORMATS.items() if re.match(magic, start)), None)
        if name is None and not start.startswith(_ZIP):
            _refuse_other_files(start, file, is_plain)
            yield _text_source(window, _suffix(file.url), is_plain)
            return
        # The binary formats are read from their end.
        with storage.stream(file) if is_plain else _temporary_copy(window) as stream:
            if name:
                yield ColumnarSource(stream, name, is_plain, allowance)
            else:
                from tokenloom.transforms.readers.formats.excel import read_sheet

                format_, header_row, lines = read_sheet(stream, limits)
                yield TextSource(Window(lines), format_, is_plain=False, lines_before=header_row)


@contextlib.contextmanager
def _temporary_copy(window: Window) -> Iterator[IO[bytes]]:
    with naming_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as copy:
        copy.writelines(window.rest())
        copy.seek(0)
        yield copy


def _blocks(file: File, storage: Storage) -> Generator[bytes, None, None]:
    """The file's bytes: one small request, which is all that most need, then a stream."""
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
    is_binary = FORMATS.get(promised) in BINARY or promised in _COMPRESSED_SUFFIXES
    if is_plain and file.size < 10 and is_binary:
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
    without_bom = re.sub(b"^(%b)+" % codecs.BOM_UTF8, b"", data[:9]) + data[9:]
    detected = _detect(FileStart(without_bom, is_whole, suffix))
    start = detected.start + len(data) - len(without_bom)
    window.advance(start)
    if detected.convert:
        window, is_plain = Window(detected.convert(window)), False
    return TextSource(window, detected.format, is_plain, start, detected.lines_before)


def _sample(window: Window) -> tuple[bytes, bool]:
    """The file's start, and whether that is all. It is longer where the format is in doubt."""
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
            "Excel, Parquet, Arrow and text, plain or in gzip, zstd, bzip2 or xz."
        )
    found = next(filter(None, (detect(sample) for detect in TEXT_FORMATS)), None)
    if not found and sample.named_format in BINARY:
        shown = start[:40].decode(errors="replace")
        raise Unreadable(f"it is not a {sample.suffix} file, but text that starts {shown!r}.")
    return with_pages(found, sample) if found else text.detect(sample)
