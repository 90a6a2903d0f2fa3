"""Finding a table's separator and its header, below any title."""

import csv
import itertools
import re
from collections import Counter
from dataclasses import dataclass, replace

from tokenloom.transforms.normalize.field_names import count_familiar
from tokenloom.transforms.readers.errors import Unreadable
from tokenloom.transforms.readers.format import Detected, FileStart
from tokenloom.transforms.readers.formats.csv_rows import Dialect, Header, Table

_SEPARATORS = ",\t;|"
_DELIMITER_OF = {"csv": ",", "tsv": "\t", "psv": "|"}
SAMPLE_ROWS = 100
_MOST_TITLE_ROWS = 20
_LONGEST_NAME = 100
_PLAIN_NAME = re.compile(r"[^\W\d][\w -]{0,30}")
# Excel's way of naming the separator.
_SEPARATOR_LINE = re.compile(rb'"?sep=([,;|\t])"?[,;|\t]*\r?\n', re.IGNORECASE)
_MARKDOWN_RULE = re.compile(rb"\|?( *:?-+:? *\|)+( *:?-{3,}:?)?\s*")


@dataclass(frozen=True)
class _Reading:
    """The start of the file under one separator."""

    dialect: Dialect
    rows: list[bytes]
    header_index: int
    names: list[str]
    # The share of the rows below the header that are as wide as it.
    agreement: float

    @property
    def rank(self) -> tuple[int, bool, float]:
        return count_familiar(self.names), len(self.names) > 1, self.agreement


def detect(sample: FileStart) -> Detected | None:
    """A table by its name, or under any name by its header."""
    declared = _SEPARATOR_LINE.match(sample.data)
    expected = _DELIMITER_OF.get(sample.named_format, "")
    separators = declared.group(1).decode() if declared else expected + _SEPARATORS
    readings = [_read(sample, each, skip=bool(declared)) for each in dict.fromkeys(separators)]
    best = max(filter(None, readings), key=lambda reading: reading.rank, default=None)
    if best is None:
        if expected and sample.data.strip(b' \t\r\n,;|"'):
            raise Unreadable("no header row was found. Look for a quote that is never closed.")
        return None
    is_evident = count_familiar(best.names) > 1 and best.agreement > 0.5
    if expected or declared or is_evident or _is_regular(best, sample.suffix):
        return _detected(best)
    return None


def _is_regular(reading: _Reading, suffix: str) -> bool:
    """Whether the text looks like a table.

    Even rows under what look like names. Excel saves a tab-separated table as .txt, but commas
    there are prose.
    """
    names = reading.names
    has_names = len(names) > 1 and all(_PLAIN_NAME.fullmatch(name) for name in names)
    is_prose = suffix == ".txt" and reading.dialect.separator == ","
    return has_names and reading.agreement == 1 and not is_prose


def _read(sample: FileStart, separator: str, skip: bool) -> _Reading | None:
    dialect = Dialect(separator)
    rows, cells = _first_rows(sample, dialect)
    if separator == "\t" and _has_bare_quotes(sample, rows, cells):
        dialect = replace(dialect, has_quoting=False)
        rows, cells = _first_rows(sample, dialect)
    filled = {i: row for i, row in enumerate(cells) if row and _count_filled(row) and i >= skip}
    if not filled:
        return None
    index = find_header(filled)
    names = filled[index]
    if len(names) > 1 and all(name.startswith(" ") for name in names[1:]):
        dialect = replace(dialect, has_space_after_separator=True)
        names = _cells(rows[index], dialect) or names
    below = [len(row) == len(names) for i, row in filled.items() if i > index]
    agreement = sum(below) / len(below) if below else 0
    return _Reading(dialect, rows, index, [name.strip() for name in names], agreement)


def _first_rows(sample: FileStart, dialect: Dialect) -> tuple[list[bytes], list[list[str] | None]]:
    rows = list(itertools.islice(dialect.rows(sample.data), SAMPLE_ROWS))
    if rows and not sample.is_whole and not rows[-1].endswith(b"\n"):
        rows.pop()
    return rows, [_cells(row, dialect) for row in rows]


def _cells(row: bytes, dialect: Dialect) -> list[str] | None:
    try:
        return dialect.cells(row.decode(errors="replace"))
    except csv.Error:
        return None


def _has_bare_quotes(sample: FileStart, rows: list[bytes], cells: list[list[str] | None]) -> bool:
    """Quoting fails more often than it is plainly used, and every line has as many tabs."""
    is_unclosed = (
        sample.is_whole and len(rows) < SAMPLE_ROWS and sum(map(len, rows)) < len(sample.data)
    )
    failures = cells.count(None) + is_unclosed
    escapes = sum(b'""' in row for row, found in zip(rows, cells, strict=True) if found)
    if failures <= escapes:
        return False
    lines = sample.data.split(b"\n")[: None if sample.is_whole else -1]
    tabs = {line.count(b"\t") for line in lines if line.strip()}
    return len(tabs) == 1 and tabs != {0}


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: dict[int, list[str]]) -> int:
    """The first row of familiar names; failing that, the first that is as wide as most."""
    top = list(rows)[:_MOST_TITLE_ROWS]
    used = max(i for row in rows.values() for i, cell in enumerate(row, 1) if cell.strip())
    width = min(used, Counter(map(len, rows.values())).most_common(1)[0][0])
    for index in top:
        row = rows[index]
        is_short = all(len(cell) <= _LONGEST_NAME for cell in row)
        if is_short and count_familiar(row) >= (1 if index == top[0] else 2):
            return _header_above(rows, index, width)
    # A title that is padded to the table's width fills only its first cell.
    wide = [i for i in top if len(rows[i]) >= width and _count_filled(rows[i][1:])]
    if width > 1:
        first = next(iter(wide), top[0])
        return first + 1 if _is_heading(rows[first], rows.get(first + 1, [])) else first
    return next((i for i in top if len(rows[i]) == 1 and count_familiar(rows[i])), top[0])


def _is_heading(row: list[str], below: list[str]) -> bool:
    """Whether a row only groups the columns that the next one names, as merged cells do."""
    return 2 * _count_filled(row) <= _count_filled(below) and _are_names(below)


def _header_above(rows: dict[int, list[str]], familiar: int, width: int) -> int:
    """Familiar words also occur as data, below a header of other names that must not be skipped."""
    start = familiar
    while len(above := rows.get(start - 1, [])) == width and _count_filled(above[1:]):
        start -= 1
    is_one_title = start == familiar - 1 and _are_names(rows[familiar])
    return start if _are_names(rows[start]) and not is_one_title else familiar


def _are_names(cells: list[str]) -> bool:
    """The first column, an index, may have none."""
    names = cells if cells[0] else cells[1:]
    return all(_PLAIN_NAME.fullmatch(name.strip()) for name in names)


def _detected(reading: _Reading) -> Detected:
    above = b"".join(reading.rows[: reading.header_index])
    header = reading.rows[reading.header_index]
    line = above.count(b"\n") + 1
    try:
        header.decode()
    except UnicodeDecodeError:
        raise Unreadable("the header is not UTF-8 text. Save the file as UTF-8.", line) from None
    if any(map(_MARKDOWN_RULE.fullmatch, reading.rows[reading.header_index + 1 :][:1])):
        raise Unreadable(
            "it is a Markdown table, whose cells are padded and escaped. Save it as CSV.", line + 1
        )
    table = Table(reading.dialect, header_of(reading.names, line), header.endswith(b"\r\n"))
    return Detected(table, len(above + header), (above + header).count(b"\n"))


def header_of(names: list[str], line: int) -> Header:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise Unreadable(
                f'{count} columns are named "{name[:_LONGEST_NAME]}". Give each its own name, or '
                "add a header row if this is not one.",
                line,
            )
    return Header(tuple(names))
