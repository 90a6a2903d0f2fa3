"""Excel workbooks. A sheet gives the records that it would give if it were saved as CSV."""

import contextlib
import datetime
import functools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
# Formats that pad a number with zeros or make it a percentage: 000, 0.00, 0%.
_FIXED_POINT = re.compile(r"(0+)(?:\.(0+))?(%?)")
# XML cannot hold control characters, so Excel spells them out.
_CONTROL_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f])_")
# Stands for a formula that was saved without its value. No text in a workbook can hold it.
_NO_VALUE = "\uffff"
_NEVER_COMPUTED = Rejected(
    Reason.INVALID_ROW,
    "A formula in this row has no saved value, as where a script wrote it. "
    "Open the workbook in Excel or LibreOffice, and save it.",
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
        _check_archive(stream, limits)
        import openpyxl

        load = functools.partial(openpyxl.load_workbook, stream, read_only=True, keep_links=False)
        sheet = _chosen_sheet(load().worksheets, limits.sheet)
        rows = _rows(sheet, lambda: load(data_only=True)[sheet.title])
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


def _check_archive(stream: IO[bytes], limits: Limits) -> None:
    members = zipfile.ZipFile(stream).infolist()
    names = {member.filename for member in members}
    if names & {"xl/workbook.bin", "content.xml", "Index/Document.iwa"}:
        raise Unreadable("it is a document, but no .xlsx workbook. Save it as .xlsx or CSV.")
    if not any(name.startswith("xl/") for name in names):
        raise Unreadable("it is a zip archive. Unpack it.")
    allowance = limits.max_decompressed_size or _MAX_WORKBOOK_SIZE
    if sum(member.file_size for member in members) > allowance:
        raise grows_too_large(allowance)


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


def _rows(sheet: Any, computed_sheet: Callable[[], Any]) -> Iterator[list[str]]:
    """Every row from the first, without the empty cells at its end.

    The library gives either formulas or their values, so a sheet that has any is read twice.
    """
    computed = None
    with _refusing_damage():
        for number, row in enumerate(_cells(sheet)):
            cells = [_as_text(cell) for cell in row]
            if formulas := [at for at, cell in enumerate(row) if cell.data_type == "f"]:
                computed = computed or enumerate(_cells(computed_sheet()))
                values = next(found for at, found in computed if at == number)
                for at in formulas:
                    is_saved = values[at].value is not None or values[at].data_type == "str"
                    cells[at] = _as_text(values[at]) if is_saved else _NO_VALUE
            while cells and not cells[-1]:
                cells.pop()
            yield cells if any(map(str.strip, cells)) else []


def _as_a_block(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """The rows at one width, without the empty columns to the left of the table."""
    left = min(next(at for at, cell in enumerate(row) if cell) for row in rows.values())
    width = max(map(len, rows.values()))
    return {index: row[left:] + [""] * (width - len(row)) for index, row in rows.items()}


def _as_text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return _CONTROL_CHARACTER.sub(lambda found: chr(int(found[1], 16)), value)
        case bool():
            return str(value).upper()
        case int() | float():
            return _spell_number(value, cell.number_format)
        case datetime.datetime() if value.time() == datetime.time.min:
            return str(value if "h" in cell.number_format.lower() else value.date())
    return str(value)


def _spell_number(number: float, number_format: str) -> str:
    """With the zeros and the percent sign that the sheet shows, but never rounded.

    >>> [_spell_number(*it) for it in [(7, "000"), (1.5, "0.00"), (0.125, "0%"), (0.1 * 3, "")]]
    ['007', '1.50', '12.5%', '0.3']
    """
    fixed = _FIXED_POINT.fullmatch(number_format)
    digits, decimals, percent = fixed.groups("") if fixed else ("", "", "")
    number *= 100 if percent else 1
    # Excel keeps 15 digits. Those after them are noise from binary fractions.
    is_whole = isinstance(number, int) or number.is_integer()
    text = str(int(number)) if is_whole and abs(number) < 1e20 else f"{number:.15g}"
    if not fixed or "e" in text:
        return text + percent
    whole, _, fraction = text.partition(".")
    whole, fraction = whole.zfill(len(digits) + (number < 0)), fraction.ljust(len(decimals), "0")
    return f"{whole}.{fraction}".rstrip(".") + percent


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
