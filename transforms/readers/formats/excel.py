"""Excel workbooks. A sheet gives the records that it would give if it were saved as CSV."""

import contextlib
import datetime
import functools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any

import msgspec

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.readers.cuts import LineFormat
from tokenloom.transforms.readers.errors import Unreadable, grows_too_large, too_large
from tokenloom.transforms.readers.formats.csv_header import SAMPLE_ROWS, find_header, header_of
from tokenloom.transforms.readers.formats.csv_rows import Header
from tokenloom.transforms.readers.settings import MIB, Limits

# Unpacked. The library holds all of a workbook's text in memory.
_MAX_WORKBOOK_SIZE = 512 * MIB
_ROWS_OF_A_SHEET = 1 << 20
# Formats that pad a number with zeros: 000, 0.00.
_FIXED_POINT = re.compile(r"(0+)(?:\.(0+))?")
# Those of postcodes and ids, whose leading zeros count: 00000-0000.
_DIGIT_GROUPS = re.compile(r"0+(-0+)+")
# What a format shows as it is, and its colours, conditions and spacing.
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|[_*].')
# The built-in formats of East Asian and Thai editions, by id, which openpyxl takes for "General".
_LOCAL_DATES = frozenset({*range(27, 37), *range(50, 59), *range(71, 82)})
_LOCAL_PERCENTAGES = {67: "0%", 68: "0.00%"}
# What XlsxWriter sets, since it saves 0 as the value of every formula.
_NOT_CALCULATED = re.compile(rb'calcPr [^>]*(fullCalcOnLoad="(1|true)"|calcOnSave="(0|false)")')
# XML cannot hold control characters, so Excel spells them out.
_CONTROL_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f])_")
# Stands for a formula that was saved without its value. No text in a workbook can hold it.
_NO_VALUE = "\uffff"
_NEVER_COMPUTED = Rejected(
    Reason.INVALID_ROW,
    "A formula in this row has no saved value, as where a script wrote it. "
    "Recalculate the workbook in Excel or LibreOffice, and save it. If it is text that starts "
    'with "=", save the table as CSV or JSON Lines instead.',
)

# openpyxl warns of the styles and charts that it would lose if it saved the workbook.
warnings.filterwarnings("ignore", module=r"openpyxl\.")


@dataclass(frozen=True)
class SheetRows(LineFormat):
    """The rows below a header, each as a JSON array of its cells on a line."""

    header: Header

    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        rows = data.removesuffix(b"\n").split(b"\n")
        records = RawRecords([], [], [], len(rows))
        for number, row in enumerate(rows, 1):
            if len(row) > limits.max_record_size:
                records.rejects.append(too_large(limits).at(number))
                continue
            cells = msgspec.json.decode(row)
            cells += [""] * (len(self.header.names) - len(cells))
            if _NO_VALUE in cells:
                records.rejects.append(_NEVER_COMPUTED.at(number))
            elif self.header.is_record(cells, records.counters):
                records.values.append(self.header.record(cells))
                records.lines.append(number)
        return records


def read_sheet(stream: IO[bytes], limits: Limits) -> tuple[SheetRows, int, Iterator[bytes]]:
    """The format of the sheet's rows, the number of its header's row, and the rows below that."""
    with _refusing_damage():
        is_calculated = _is_calculated(_checked_archive(stream, limits))
        import openpyxl

        load = functools.partial(openpyxl.load_workbook, stream, read_only=True, keep_links=False)
        sheet = _chosen_sheet(load().worksheets, limits.sheet)
        rows = _rows(sheet, lambda: load(data_only=True)[sheet.title], is_calculated)
    top: list[list[str]] = []
    filled: dict[int, list[str]] = {}
    for row in rows:
        if row:
            filled[len(top)] = row
        top.append(row)
        if len(filled) == SAMPLE_ROWS:
            break
    if not filled:
        return SheetRows(Header(())), 0, iter(())
    index = find_header(_as_a_block(filled))
    header = header_of([name.strip() for name in top[index]], index + 1)
    lines = (msgspec.json.encode(row) + b"\n" for row in chain(top[index + 1 :], rows))
    return SheetRows(header), index + 1, lines


def _checked_archive(stream: IO[bytes], limits: Limits) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(stream)
    members = archive.infolist()
    names = {member.filename for member in members}
    if names & {"xl/workbook.bin", "content.xml", "Index/Document.iwa"}:
        raise Unreadable("it is a document, but no .xlsx workbook. Save it as .xlsx or CSV.")
    if not any(name.startswith("xl/") for name in names):
        raise Unreadable("it is a zip archive. Unpack it.")
    allowance = limits.max_decompressed_size or _MAX_WORKBOOK_SIZE
    if sum(member.file_size for member in members) > allowance:
        raise grows_too_large(allowance)
    return archive


def _is_calculated(archive: zipfile.ZipFile) -> bool:
    """Whether the formulas' saved values hold. openpyxl says of no workbook that they do."""
    name = "xl/workbook.xml"
    return name not in archive.namelist() or not _NOT_CALCULATED.search(archive.read(name))


def _chosen_sheet(sheets: list[Any], name: str | None) -> Any:
    if name is not None:
        # Excel allows no two names that differ only in case.
        for sheet in sheets:
            if sheet.title.casefold() == name.casefold():
                return sheet
        raise Unreadable(f'it has no sheet "{name}". Its sheets are {_titles(sheets)}.')
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    with_data = [sheet for sheet in visible if _holds_data(sheet)]
    if len(with_data) > 1:
        raise Unreadable(
            f"its sheets {_titles(with_data)} each hold data. Name one with --sheet NAME."
        )
    return (with_data or visible or sheets)[0]


def _titles(sheets: list[Any]) -> str:
    return ", ".join(f'"{sheet.title}"' for sheet in sheets)


def _holds_data(sheet: Any) -> bool:
    return any(_as_text(cell).strip() for row in _cells(sheet) for cell in row)


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    # Some writers state too small a size, and the library would stop there.
    sheet.reset_dimensions()
    rows = sheet.iter_rows()
    yield from islice(rows, _ROWS_OF_A_SHEET)
    if next(rows, None) is not None:
        raise ValueError(f"a sheet has over {_ROWS_OF_A_SHEET:,} rows")


def _rows(
    sheet: Any, computed_sheet: Callable[[], Any], is_calculated: bool
) -> Iterator[list[str]]:
    """Every row from the first, without the empty cells at its end.

    The library gives either formulas or their values, so a sheet that has any is read twice.
    """
    computed = None
    # By column: the last row that an array formula fills. Only its first cell says that it is one.
    filled_until: dict[int, int] = {}
    with _refusing_damage():
        for number, row in enumerate(_cells(sheet)):
            cells = [_as_text(cell) for cell in row]
            for at, cell in enumerate(row):
                if cell.data_type == "f":
                    filled_until |= _filled_by(cell)
                elif filled_until.get(at, 0) > number and not _is_saved(cell, is_calculated):
                    cells[at] = _NO_VALUE
            if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
                computed = computed or enumerate(_cells(computed_sheet()))
                values = next(found for at, found in computed if at == number)
                for at in formulas:
                    is_saved = _is_saved(values[at], is_calculated)
                    cells[at] = _as_text(values[at]) if is_saved else _NO_VALUE
            while cells and not cells[-1]:
                cells.pop()
            yield cells if any(map(str.strip, cells)) else []


def _filled_by(formula: Any) -> dict[int, int]:
    from openpyxl.utils import range_boundaries

    if not (area := getattr(formula.value, "ref", None)):
        return {}
    left, _, right, bottom = range_boundaries(area)
    return dict.fromkeys(range((left or 1) - 1, right or 0), bottom or _ROWS_OF_A_SHEET)


def _is_saved(cell: Any, is_calculated: bool) -> bool:
    """Whether a formula's cell holds its result, and not what a script puts in place of one."""
    if cell.value is None:
        return bool(cell.data_type == "str")
    if isinstance(cell.value, datetime.time | datetime.timedelta):
        return is_calculated or cell.value not in (datetime.time.min, datetime.timedelta())
    return is_calculated or cell.value is False or cell.value != 0


def _as_a_block(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """The rows at one width, without the empty columns to the left of the table."""
    left = min(next(at for at, cell in enumerate(row) if cell) for row in rows.values())
    width = max(map(len, rows.values()))
    return {index: row[left:] + [""] * (width - len(row)) for index, row in rows.items()}


def _as_text(cell: Any) -> str:
    match value := _value_of(cell):
        case None:
            return ""
        case str():
            return _CONTROL_CHARACTER.sub(lambda found: chr(int(found[1], 16)), value)
        case bool():
            return str(value).upper()
        case int() | float():
            return _spell_number(
                value, _LOCAL_PERCENTAGES.get(_format_id(cell), cell.number_format)
            )
        case datetime.datetime() if value.time() == datetime.time.min:
            return str(value if "h" in cell.number_format.lower() else value.date())
    return str(value)


def _format_id(cell: Any) -> int:
    return int(cell.style_array.numFmtId)


def _value_of(cell: Any) -> Any:
    if type(cell.value) in (int, float) and cell.value >= 0 and _format_id(cell) in _LOCAL_DATES:
        from openpyxl.utils.datetime import from_excel

        with contextlib.suppress(OverflowError, ValueError):
            return from_excel(cell.value, cell.parent.parent.epoch)
    return cell.value


def _spell_number(number: float, number_format: str) -> str:
    """A number with the zeros and the percent sign that the sheet shows, but never rounded.

    >>> [_spell_number(*it) for it in [(7, "000"), (1.5, "0.00"), (0.125, "0%"), (0.1 * 3, "")]]
    ['007', '1.50', '12.5%', '0.3']
    """
    # The first section is for positive numbers. A sign in quotes is shown and does not scale.
    pattern = _LITERAL.sub("", number_format).partition(";")[0]
    mask = number_format.replace("\\", "")
    if _DIGIT_GROUPS.fullmatch(mask) and number >= 0 and number % 1 == 0:
        return _in_groups(int(number), mask)
    percent = "%" if "%" in number_format else ""
    number *= 100 if "%" in pattern else 1
    fixed = _FIXED_POINT.fullmatch(pattern.strip("%+ ").lstrip("#,") if percent else number_format)
    digits, decimals = fixed.groups("") if fixed else ("", "")
    # Excel keeps 15 digits. Those after them are noise from binary fractions.
    is_whole = isinstance(number, int) or number.is_integer()
    text = f"{number:.15g}"
    if is_whole and abs(number) < 1e20:
        text = str(number if isinstance(number, int) else int(Decimal(text)))
    if not fixed or "e" in text:
        return text + percent
    whole, _, fraction = text.partition(".")
    whole, fraction = whole.zfill(len(digits) + (number < 0)), fraction.ljust(len(decimals), "0")
    return f"{whole}.{fraction}".rstrip(".") + percent


def _in_groups(number: int, mask: str) -> str:
    """
    >>> _in_groups(21341234, "00000-0000"), _in_groups(1234, "0-0")
    ('02134-1234', '123-4')
    """
    digits = str(number).zfill(count := mask.count("0"))
    rest = iter(digits[-count:])
    return digits[:-count] + "".join(next(rest) if it == "0" else it for it in mask)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (TokenloomError, Unreadable, ImportError):
        raise
    # The library lets through whatever its zip and XML readers raise.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Unreadable(
            f"the workbook or zip archive is cut off or corrupt ({cause}). Save or copy it again."
        ) from None
