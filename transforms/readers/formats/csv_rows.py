r"""The rows of CSV and TSV. Every cell is a string.

A table whose backslashes escape, as in Spark's and MySQL's exports, is refused. Its writers
disagree on what `\\` and `\N` mean, and by the usual rules a part of a cell can pass for a row.
"""

import csv
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.readers.cuts import length_to_cut
from tokenloom.transforms.readers.errors import Unreadable, decode_text, too_large
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.readers.settings import MIB, Limits
from tokenloom.transforms.readers.window import Window

_LARGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class Dialect:
    separator: str
    # Many tab-separated files have no quoting: their quotes are text.
    has_quoting: bool = True
    # As in `a, "b"`.
    has_space_after_separator: bool = False

    def whole_rows_end(self, data: bytes) -> int:
        match = re.match(b"(?:%b\n)*+" % _row_pattern(self), data)
        assert match
        return match.end()

    def rows(self, data: bytes) -> Iterator[bytes]:
        """Each with its line feed. They stop at a quote that is never closed."""
        match_row = re.compile(_row_pattern(self) + rb"(?:\n|\Z)").match
        position = 0
        while position < len(data) and (match := match_row(data, position)):
            position = match.end()
            yield match.group()

    def cells(self, row: str) -> list[str]:
        """Raises csv.Error for text after a closing quote."""
        row = row.rstrip("\r\n")
        if not self.has_quoting or not ('"' in row or self.has_space_after_separator):
            return row.split(self.separator)
        if len(row) > csv.field_size_limit():
            csv.field_size_limit(_LARGEST_CELL)
        reader = csv.reader(
            [row],
            delimiter=self.separator,
            skipinitialspace=self.has_space_after_separator,
            strict=True,
        )
        return next(reader)


@functools.cache
def _row_pattern(dialect: Dialect) -> bytes:
    """A quote opens a cell only at the cell's start, as in the csv module."""
    if not dialect.has_quoting:
        return rb"[^\n]*+"
    separator = re.escape(dialect.separator.encode())
    space = b" *+" if dialect.has_space_after_separator else b""
    cell = rb'%b(?:"[^"]*+")*+(?!")[^%b\n]*+' % (space, separator)
    return b"%b(?:%b%b)*+" % (cell, separator, cell)


@dataclass(frozen=True)
class Header:
    # Empty where a column has no name.
    names: tuple[str, ...]

    def is_record(self, cells: list[str], counters: dict[str, int]) -> bool:
        """Whether a row is data: not blank, and not the header again, as where files were
        joined."""
        names = [cell.lstrip("\ufeff").strip() for cell in cells]
        if not any(names):
            return False
        if is_repeat := self._is_repeated_by(names):
            counters["repeated_header"] = counters.get("repeated_header", 0) + 1
        return not is_repeat

    def record(self, cells: list[str]) -> UntypedRecord:
        columns = enumerate(zip_longest(self.names, cells, fillvalue=""), 1)
        return UntypedRecord(
            {name or f"column {number}": cell for number, (name, cell) in columns if name or cell}
        )

    def _is_repeated_by(self, names: list[str]) -> bool:
        if tuple(names) == self.names:
            return True
        if sum(map(len, names)) != self._length:
            return False
        found, own = ([name.lower() for name in row] for row in (names, self.names))
        if len(list(filter(None, own))) < 2 or sorted(found) != sorted(own):
            return False
        if found != own:
            raise Unreadable(
                f"its header comes again with the columns in another order ({', '.join(names)}), "
                "as where files were joined. Give the files one by one."
            )
        return True

    @functools.cached_property
    def _length(self) -> int:
        return sum(map(len, self.names))


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    header: Header
    # The header ends in CRLF. Then so do the lines inside cells, if the whole file was converted.
    has_crlf: bool

    def pieces(self, window: Window, limits: Limits) -> Iterator[bytes]:
        while window.peek(1):
            try:
                piece = self._next_piece(window, limits)
            except Unreadable:
                # An escaped quote looks like one that is never closed.
                row = window.peek(MIB)
                self._refuse_escapes(window, row, [row])
                raise
            self._refuse_escapes(window, piece, self.dialect.rows(piece))
            window.advance(len(piece))
            yield piece

    def _next_piece(self, window: Window, limits: Limits) -> bytes:
        for data, is_last in window.widening(limits):
            end = self.dialect.whole_rows_end(data if is_last else data[: limits.unit_ends.start])
            rows = list(self.dialect.rows(data[end:]))
            if is_last and (end == len(data) or rows):
                return data
            if end := end + length_to_cut([row for row in rows if row.endswith(b"\n")]):
                return data[:end]
            if is_last:
                raise Unreadable(
                    "a quote in this row is never closed, so the file is cut off or the quote is "
                    'stray. Inside a quoted cell, a quote is written "".',
                    window.line,
                )
        raise window.endless_record(limits)

    def _refuse_escapes(self, window: Window, piece: bytes, rows: Iterable[bytes]) -> None:
        escapes = Escapes(self.dialect.separator, len(self.header.names))
        if not escapes.may_be_in(piece):
            return
        # An escaped row can go on past the piece's end.
        data = window.peek(len(piece) + MIB)
        if (start := escapes.find(data, rows)) is not None:
            raise Unreadable(_BACKSLASHES, window.line + data.count(b"\n", 0, start))

    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        values: list[dict[str, Any]] = []
        lines, rejects = [], []
        counters: dict[str, int] = {}
        line = 1
        for row in self.dialect.rows(data):
            try:
                if len(row) > limits.max_record_size:
                    raise too_large(limits)
                if self._may_be_several_rows(row):
                    rejects += [_SEVERAL_ROWS.at(line + offset) for offset in self._lost_rows(row)]
                elif value := self._record(decode_text(row), counters):
                    values.append(value)
                    lines.append(line)
            except Rejected as rejected:
                rejects.append(rejected.at(line))
            except csv.Error:
                rejects += [_STRAY_QUOTE.at(line + offset) for offset in self._lost_rows(row)]
            line += row.count(b"\n")
        return RawRecords(values, lines, rejects, line - 1, counters)

    def _record(self, row: str, counters: dict[str, int]) -> UntypedRecord | None:
        cells = self._cells(row.replace("\r\n", "\n") if self.has_crlf else row)
        if not self.header.is_record(cells, counters):
            return None
        names = self.header.names
        if len(cells) != len(names):
            if "".join(cells[len(names) :]).strip() or any(names[len(cells) :]):
                if row.strip() == "```":
                    raise Rejected(Reason.INVALID_ROW, "The row is a code fence. Remove it.")
                raise Rejected(
                    Reason.INVALID_ROW,
                    f"The header has {len(names)} columns, but the row has {len(cells)}. "
                    f"A cell that holds {self.dialect.separator!r} or a line break needs quotes.",
                )
            del cells[len(names) :]
        return self.header.record(cells)

    def _cells(self, row: str) -> list[str]:
        try:
            return self.dialect.cells(row)
        except csv.Error:
            row = row.rstrip("\r\n")
            if self.dialect.separator != "\t" or "\n" in row:
                raise
            return row.split("\t")

    def _may_be_several_rows(self, row: bytes) -> bool:
        """Whether a row over several lines could as well be several rows.

        In a TSV with no quoting, two quotes that are text can look like the ends of one cell.
        """
        if self.dialect.separator != "\t" or len(self.header.names) < 2 or b'""' in row:
            return False
        lines = row.rstrip(b"\r\n").split(b"\n")
        # Code in a cell is indented with tabs.
        return len(lines) > 1 and all(
            line.count(b"\t") == len(self.header.names) - 1 and line[:1] != b"\t" for line in lines
        )

    def _lost_rows(self, row: bytes) -> list[int]:
        """A stray quote hides the rows up to the next quote, and each must count as lost."""
        separator = self.dialect.separator.encode()
        return [
            offset
            for offset, line in enumerate(row.split(b"\n"))
            if not offset or (line.strip() and line.count(separator) >= len(self.header.names) - 1)
        ]


_BACKSLASHES = (
    "this row escapes a quote, a separator or a line break with a backslash, so the table's cells "
    "cannot be read safely. Export it as Parquet or JSONL, or with quotes doubled: in Spark, "
    """with .option("escape", '"')."""
)
_STRAY_QUOTE = Rejected(
    Reason.INVALID_ROW,
    "A quoted cell here or just above goes on after its closing quote. "
    'Inside a quoted cell, a quote is written "".',
)
_SEVERAL_ROWS = Rejected(
    Reason.INVALID_ROW,
    "A quoted cell spans lines that each look like a whole row, so its quotes may be text. "
    "Save the file as CSV or JSONL.",
)


class Escapes:
    """Tells backslashes that escape from those that are text."""

    def __init__(self, separator: str, width: int) -> None:
        between = re.escape(separator.encode())

        def row(quoted: bytes, bare: bytes) -> re.Pattern[bytes]:
            cell = rb'(?> *+"(?:%b)*+"(?![^%b\r\n])|(?:%b)*+)' % (quoted, between, bare)
            cells = b"%b(?:%b%b){%d}" % (cell, between, cell, width - 1)
            return re.compile(rb"%b%b*+\r?(?:\n|\Z)|\r?\n" % (cells, between), re.DOTALL)

        doubled, escaped = rb'[^"]++|""', rb'[^"\\]++|\\.'
        bare = rb'[^"%b\n]++' % between
        # Many tab-separated files have no quoting, and \" as text.
        strict = row(doubled, bare + (rb'|(?<=\\)"' if separator == "\t" else b""))
        lenient = row(doubled, rb"[^%b\n]++" % between)
        self._escape = re.compile(rb'\\["%b\r\n]' % between)
        # Each way to escape, with the usual reading that it competes with. Spark escapes only
        # inside quotes, and MySQL everywhere, with or without quoting.
        self._readings = (
            (row(escaped, bare), strict),
            (row(escaped, rb'[^"\\%b\n]++|\\.' % between), strict),
            (row(escaped, rb"[^\\%b\n]++|\\." % between), lenient),
        )

    def may_be_in(self, data: bytes) -> bool:
        return self._escape.search(data) is not None

    def find(self, data: bytes, rows: Iterable[bytes]) -> int | None:
        """Where the first row starts that is sound if backslashes escape, and otherwise broken.

        `rows` are those that the data starts with, as usually read.
        """
        start = 0
        for row in rows:
            if self.may_be_in(row) and self._is_escaped(data, start):
                return start
            start += len(row)
        return None

    def _is_escaped(self, data: bytes, start: int) -> bool:
        for escaped, usual in self._readings:
            found = escaped.match(data, start)
            if found and self._escape.search(found.group()):
                position = start
                while position < found.end():
                    if not (row := usual.match(data, position)):
                        return True
                    position = row.end()
        return False
