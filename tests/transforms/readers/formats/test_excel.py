import datetime
import gzip
import io
import random
import zipfile

import openpyxl
import pytest
from openpyxl.worksheet.formula import ArrayFormula

from tests.transforms.readers.reading import RECORDS, as_csv
from tokenloom.transforms.readers.format import UntypedRecord

TABLE = [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]


def saved(book):
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def edited(data, old, new):
    """The same archive with other XML."""
    sink = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(sink, "w") as target:
        members = {name: source.read(name) for name in source.namelist()}
        assert any(old in member for member in members.values())
        for name, member in members.items():
            target.writestr(name, member.replace(old, new))
    return sink.getvalue()


@pytest.mark.parametrize("unit_size", [30, 1000])
def test_a_sheet_gives_the_records_of_its_csv_twin(folder, unit_size):
    data = saved(workbook(a=TABLE))
    values = folder.clean("a.xlsx", data, unit_size=unit_size)
    assert values == folder.clean("a.csv", as_csv(RECORDS)) == RECORDS
    assert folder.clean("a.gz", gzip.compress(data)) == folder.head("a", data, 9).values == RECORDS
    assert all(isinstance(value, UntypedRecord) for value in values)


@pytest.mark.parametrize("margin", [[], [None, None]])
@pytest.mark.parametrize("header", [["prompt", "completion"], ["Frage", "Antwort"]])
def test_titles_and_empty_rows_are_passed_over_and_lines_are_row_numbers(folder, margin, header):
    rows = [["Export"], [], header, ["a\nb", "c"], [" "], header, ["d"], ["e", "f", "note"]]
    data = saved(workbook(a=[[], *([*margin, *row] for row in rows)]))
    result = folder.read("a.xlsx", data)
    assert [[value[name] for name in header] for value in result.values] == [
        ["a\nb", "c"],
        ["d", ""],
        ["e", "f"],
    ]
    assert (result.lines, result.rejects) == ([5, 8, 9], [])
    assert result.values[-1][f"column {len(margin) + 3}"] == "note"
    assert folder.head("a.xlsx", data, 9).counters == {"repeated_header": 1}


def test_numbers_and_dates_are_text(folder):
    cells = [
        (4, "General", "4"),
        (4.0, "General", "4"),
        (1.1 * 3, "General", "3.3"),
        (123456789012345, "General", "123456789012345"),
        (-1.5, "0.00", "-1.50"),
        (3.14159, "0.00", "3.14159"),
        (10, "0", "10"),
        (7, "000", "007"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (1.23456789012346e17, "0", "123456789012346000"),
        (0.07, "0%", "7%"),
        (0.125, "0.0%;[Red]-0.0%", "12.5%"),
        (-0.5, "0.0%_);\\(0.0%\\)", "-50.0%"),
        (12.5, "#,##0.00%", "1250.00%"),
        (0.25, "0\\ %", "25%"),
        (0.25, "#.##%", "25%"),
        (0.25, "+0%;-0%;0%", "25%"),
        (25, '0"%"', "25%"),
        (1234.5, "#,##0.00", "1234.5"),
        ("007", "@", "007"),
        (True, "General", "TRUE"),
        (datetime.date(2031, 4, 5), "dd/mm/yyyy", "2031-04-05"),
        (datetime.datetime(2031, 4, 5, 6, 7), "dd/mm/yyyy hh:mm", "2031-04-05 06:07:00"),
        (datetime.datetime(2031, 4, 5), "yyyy-mm-dd hh:mm", "2031-04-05 00:00:00"),
        (datetime.time(6, 7), "hh:mm", "06:07:00"),
        ("a_x000D_\nb_x0041_", "General", "a\r\nb_x0041_"),
    ]
    book = workbook(a=[["text"], *([value] for value, _, _ in cells)])
    for row, (_, number_format, _) in enumerate(cells, 2):
        book["a"].cell(row, 1).number_format = number_format
    assert folder.clean("a.xlsx", saved(book)) == [{"text": text} for _, _, text in cells]


def test_a_formula_gives_its_saved_value(folder):
    data = saved(workbook(a=[["prompt", "completion"], ["Add.", "=1+1"]]))
    computed = edited(data, b"<v />", b"<v>2</v>")
    assert folder.clean("a.xlsx", computed) == [{"prompt": "Add.", "completion": "2"}]
    empty = edited(data, b'<c r="B2">', b'<c r="B2" t="str">')
    assert folder.clean("a.xlsx", empty) == [{"prompt": "Add.", "completion": ""}]
    result = folder.read("a.xlsx", data)
    assert (result.values, result.rejects) == ([], [(2, "invalid_row")])
    assert "formula" in result.details[0]


@pytest.mark.parametrize("number_format", ["General", "yyyy-mm-dd", "0%"])
def test_the_zero_that_xlsxwriter_saves_for_a_formula_is_no_value(folder, number_format):
    book = workbook(a=[["prompt", "completion"], ["Sum A.", "=SUM(A:A)"], ["None.", 0]])
    book["a"]["B2"].number_format = number_format
    marked = edited(saved(book), b"<v />", b"<v>0</v>")
    result = folder.read("a.xlsx", marked)
    assert (result.lines, result.rejects) == ([3], [(2, "invalid_row")])
    assert folder.read("a.xlsx", edited(marked, b' fullCalcOnLoad="1"', b"")).rejects == []


def test_no_cell_of_an_array_formula_has_a_value_until_it_is_calculated(folder):
    book = workbook(a=[["prompt", "completion"], *(["Sum.", 0] for _ in range(4))])
    book["a"]["B2"] = ArrayFormula("B2:B4", "=ROW(A1:A3)")
    marked = edited(saved(book), b"<v />", b"<v>0</v>")
    result = folder.read("a.xlsx", marked)
    assert (result.lines, [line for line, _ in result.rejects]) == ([5], [2, 3, 4])
    assert folder.read("a.xlsx", edited(marked, b' fullCalcOnLoad="1"', b"")).rejects == []


@pytest.mark.parametrize(
    ("format_id", "number", "text"),
    [
        *((format_id, 47943, "2031-04-05") for format_id in (27, 31, 36, 50, 57, 58, 71, 81)),
        (32, 0.25, "06:00:00"),
        (68, 0.25, "25.00%"),
        (37, 47943, "47943"),
    ],
)
def test_the_built_in_formats_of_other_editions_are_known(folder, format_id, number, text):
    book = workbook(a=[["text"], [number]])
    book["a"]["A2"].number_format = "0.00"
    data = edited(saved(book), b'numFmtId="2"', b'numFmtId="%d"' % format_id)
    assert folder.clean("a.xlsx", data) == [{"text": text}]


def test_a_stated_size_that_is_too_small_loses_no_row(folder):
    data = edited(saved(workbook(a=TABLE)), b'ref="A1:B4"', b'ref="A1:A2"')
    assert folder.clean("a.xlsx", data) == RECORDS


def test_a_sheet_must_be_named_where_several_hold_data(folder):
    book = workbook(Empty=[[None], [" "]], Train=TABLE, Test=TABLE[:2])
    data = saved(book)
    assert '"Train", "Test" each hold data. Name one with --sheet' in folder.refusal("a", data)
    assert folder.clean("a", data, sheet="test") == RECORDS[:1]
    assert folder.clean("a", data, sheet="Empty") == []
    assert 'no sheet "Dev". Its sheets are "Empty", ' in folder.refusal("a", data, sheet="Dev")
    book["Test"].sheet_state = "hidden"
    assert folder.clean("a", saved(book)) == RECORDS


def test_the_limits_hold_for_a_workbook(folder):
    data = saved(workbook(a=[["text"], ["a" * 30_000], ["b"]]))
    assert "--max-decompressed-size" in folder.refusal("a", data, max_decompressed_size=30_000)
    result = folder.read("a", data, max_record_size=1000)
    assert (result.lines, result.rejects) == ([3], [(2, "record_too_large")])


def test_two_columns_of_one_name_are_refused(folder):
    data = saved(workbook(a=[[], ["text", "text"], ["a", "b"]]))
    assert folder.refusal("a", data).startswith(', line 2: 2 columns are named "text"')


def test_a_damaged_workbook_is_refused(folder):
    data = saved(workbook(a=TABLE))
    for size in random.Random(0).sample(range(len(data)), 20):
        assert "cut off" in folder.refusal("a.xlsx", data[:size])
    assert "corrupt" in folder.refusal("a.xlsx", edited(data, b"</sheetData>", b""))
