import csv
import io
import random

import pytest

from tests.transforms.readers.reading import RECORDS, ROUNDS, as_csv
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.readers import Limits, load
from tokenloom.transforms.readers.small_files import parse_group

GERMAN = [{"Frage": "Wie, bitte?", "Antwort": "So; eben."}, {"Frage": "Wo?", "Antwort": "Da."}]


def test_cells_stay_strings(folder):
    cells = ["007", "NA", "1.50", "", " true "]
    values = folder.clean("a.csv", "a,b,c,d,e\n" + ",".join(cells))
    assert values == [dict(zip("abcde", cells, strict=True))]


@pytest.mark.parametrize("records", [RECORDS, GERMAN])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("title", ["", "Export\n\n", "Export{0}\n{0}\n# by hand\n", "sep={0}\n"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_the_separator_and_header_are_found(folder, records, separator, title, quoting):
    text = title.format(separator) + as_csv(records, delimiter=separator, quoting=quoting)
    result = folder.read("a.csv", text)
    assert (result.values, result.rejects) == (records, [])
    assert result.lines[0] == title.count("\n") + 2


def test_a_title_as_wide_as_the_header_is_passed_over(folder):
    assert folder.clean("a.csv", "Export, March\n" + as_csv(RECORDS)) == RECORDS


@pytest.mark.parametrize("heading", ["Texte,,Werte,", "Stand:,2031-04-05,,"])
def test_a_heading_over_some_columns_is_passed_over(folder, heading):
    records = [{**record, "Note": "1", "Tag": "2"} for record in GERMAN]
    assert folder.clean("a.csv", f"{heading}\n{as_csv(records)}") == records


def test_a_code_fence_is_named(folder):
    result = folder.read("a.csv", f"```csv\n{as_csv(RECORDS)}```\n")
    assert (result.values, result.details) == (RECORDS, ["The row is a code fence. Remove it."])


def test_blank_rows_repeated_headers_and_trailing_separators_are_no_records(folder):
    result = folder.read("a.csv", "x,y\n1,2,\n,\n\n\ufeffx,y\n3,4,,\n5,6,\n")
    assert (result.lines, result.rejects) == ([2, 6, 7], [])
    assert result.values[1] == {"x": "3", "y": "4"}


@pytest.mark.parametrize("unit_size", [4, 1000])
def test_repeated_headers_are_counted_in_units_and_in_groups(folder, unit_size):
    file = folder.save("a.csv", "Title\nx,y\n1,2\nx,y\n\nX,Y\n3,4\n")
    contents = [
        load(it, folder.storage, Limits()) for it in folder.split(file, unit_size=unit_size)
    ]
    assert parse_group(contents, {file.url: 0}).counters == {"repeated_header": 2}


def test_a_column_without_a_name_is_numbered(folder):
    assert folder.clean("a.csv", ",text,\n0,a,\n") == [{"column 1": "0", "text": "a"}]


def test_an_index_column_does_not_hide_an_unfamiliar_header(folder):
    assert folder.clean("a.csv", ",Satz\n0,a\n") == [{"column 1": "0", "Satz": "a"}]


@pytest.mark.parametrize(("name", "separator"), [("a.txt", "\t"), ("a.txt", ";"), ("a.dat", ",")])
def test_a_regular_table_is_one_under_any_name(folder, name, separator):
    assert folder.clean(name, as_csv(GERMAN, delimiter=separator).encode("utf-16")) == GERMAN


def test_one_stray_quote_does_not_turn_off_the_quoting_of_a_tsv(folder):
    values = folder.clean("a.tsv", 'x\ty\n"a ""b"""\t1\n"c" d\t2\n')
    assert [value["x"] for value in values] == ['a "b"', '"c" d']


def test_a_space_after_each_separator_is_not_text(folder):
    assert folder.clean("a.csv", 'x, y\n1, "2, 3"\n4, 5\n') == [
        {"x": "1", "y": "2, 3"},
        {"x": "4", "y": "5"},
    ]


def test_a_single_column_keeps_its_commas(folder):
    values = folder.clean("a.csv", 'text\nYes, you.\n"Two\nlines"\nNo, me.\n')
    assert [value["text"] for value in values] == ["Yes, you.", "Two\nlines", "No, me."]


def test_quotes_are_text_in_a_tsv_that_has_no_quoting(folder):
    rows = [['"Hi," she said', '5" nails'], ['"never closed', "x"], ["y", '"whole"']]
    text = "prompt\tcompletion\n" + "".join("\t".join(row) + "\n" for row in rows)
    assert [list(value.values()) for value in folder.clean("a.tsv", text)] == rows


def test_bad_rows_are_rejected_at_the_line_where_they_start(folder):
    data = b'prompt,completion\n"a\nb",c\nshort\nd,e,f\ncaf\xe9,g\n"h"i,j\n5" nail,k\n'
    result = folder.read("a.csv", data)
    assert result.lines == [2, 8]
    assert result.rejects == [
        (4, "invalid_row"),
        (5, "invalid_row"),
        (6, "invalid_text"),
        (7, "invalid_row"),
    ]


def test_rows_hidden_by_a_stray_quote_all_count_as_rejected(folder):
    result = folder.read("a.csv", 'x,y\n"open,1\nhidden,2\n"next",3\nfine,4\n')
    assert (result.lines, [line for line, _ in result.rejects]) == ([5], [2, 3, 4])


def test_a_file_cut_off_in_a_quoted_cell_is_refused(folder):
    assert folder.refusal("a.csv", 'x,y\n1,2\n3,"cut\noff').startswith(", line 3: a quote")


def test_a_unit_may_end_after_a_doubled_quote_and_a_newline(folder):
    for unit_size in range(1, 12):
        values = folder.clean("a.csv", 'x,y\n1,"a""\nb"\n', unit_size=unit_size)
        assert values == [{"x": "1", "y": 'a"\nb'}]


def test_a_header_that_cannot_name_the_columns_is_refused(folder):
    assert '2 columns are named "text"' in folder.refusal("a.csv", "text,text\na,b\n")
    assert "not UTF-8" in folder.refusal("a.csv", b"r\xe9ponse,b\n1,2\n")


@pytest.mark.parametrize("row", ["| {} | {} |", "{} | {}", "|{}|{}|"])
def test_a_markdown_table_is_refused(folder, row):
    rows = [("question", "answer"), (":--", "---"), ("Why?", "So.")]
    table = "".join(row.format(*cells) + "\n" for cells in rows)
    assert "line 2: it is a Markdown table" in folder.refusal("a.txt", table)


def test_a_row_of_single_dashes_is_a_record(folder):
    assert folder.clean("a.psv", "question|answer\n-|-\n") == [{"question": "-", "answer": "-"}]


def test_a_cell_may_be_as_large_as_a_record(folder):
    records = [{"prompt": "a,\n" * 100_000, "completion": "b"}, RECORDS[0]]
    assert folder.clean("a.csv", as_csv(records), unit_size=1000) == records
    result = folder.read("a.csv", as_csv(records), max_record_size=1000)
    assert (result.lines, result.rejects) == ([100_003], [(2, "record_too_large")])


@pytest.mark.slow
def test_random_text_is_read_as_the_csv_module_reads_it(folder):
    generator = random.Random(0)
    for _ in range(ROUNDS * 4):
        body = "".join(generator.choices(['"', '""', ",", ",", "\n", "a", "b", "é "], k=14))
        text, expected = "prompt,completion\n" + body, reference(body)
        try:
            result = folder.read("a.csv", text, unit_size=generator.randrange(1, 30))
        except TokenloomError:
            assert expected is None, body
            continue
        if expected is None:
            assert result.rejects, body
            continue
        kept = {n: row[:2] for n, row in expected if len(row) > 1 and not "".join(row[2:]).strip()}
        assert [list(value.values()) for value in result.values] == list(kept.values()), body
        assert result.lines == list(kept)
        assert [line for line, _ in result.rejects] == [n for n, _ in expected if n not in kept]


def reference(body):
    reader = csv.reader(io.StringIO(body), strict=True)
    rows, line = [], 2
    try:
        for row in reader:
            rows += [(line, row)] if "".join(row).strip() else []
            line = reader.line_num + 2
    except csv.Error:
        return None
    return rows


def test_a_real_file_reads_as_the_csv_module_reads_it(folder, data):
    path = data / "banking77_test.csv"
    with path.open(encoding="utf-8") as file:
        assert folder.clean("a.csv", path.read_bytes(), unit_size=9000) == [*csv.DictReader(file)]


@pytest.mark.parametrize(
    "text",
    [
        "Frage,Antwort\nWas?,Das\nquestion,answer\nx,y\n",
        "number,kind,format\n1,question,text\n2,reply,audio\n",
        ",kind,format\n0,question,text\n1,reply,audio\n",
    ],
)
def test_a_row_of_familiar_words_is_data_below_a_header_of_other_names(folder, text):
    expected = [list(row.values()) for row in csv.DictReader(io.StringIO(text))]
    assert [list(value.values()) for value in folder.clean("a.csv", text)] == expected


def test_two_bare_quotes_do_not_hide_the_rows_between_them(folder):
    result = folder.read("a.tsv", 'text\tlabel\n"So\t0\nmid\t1\nso"\t1\nlast\t0\n')
    assert [reject[0] for reject in result.rejects] == [2, 3, 4]
    assert result.values == [{"text": "last", "label": "0"}]


def test_a_quoted_cell_of_a_tsv_may_hold_indented_code(folder):
    records = [{"prompt": "Loop.", "completion": "for:\n\tpass"}]
    assert folder.clean("a.tsv", as_csv(records, delimiter="\t")) == records


def test_joined_files_may_spell_the_header_in_another_case_but_not_in_another_order(folder):
    values = folder.clean("a.csv", "prompt,completion\na,b\nPrompt,Completion\nc,d\n")
    assert [value["prompt"] for value in values] == ["a", "c"]
    swapped = "prompt,completion\na,b\ncompletion,prompt\nd,c\n"
    assert "in another order (completion, prompt)" in folder.refusal("a.csv", swapped)
    assert folder.clean("a.csv", "text\nText\n") == [{"text": "Text"}]
