import json

import pandas as pd
import pytest

from tests.transforms.readers.reading import RECORDS
from tokenloom.transforms.readers.formats import json_table

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
ROWS = [{**record, "score": score} for record, score in zip(RECORDS, [1.5, None, 2.0], strict=True)]
each_orient = pytest.mark.parametrize("orient", [None, "index", "split"])


@each_orient
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("index", [None, [10, 2, -3], ["c", "a", "b"]])
def test_a_table_of_pandas_gives_its_rows_in_order(folder, orient, indent, index):
    text = pd.DataFrame(ROWS, index).to_json(orient=orient, indent=indent)
    result = folder.read("a.json", text, unit_size=60)
    assert (result.values, result.lines, result.rejects) == (ROWS, [1, 2, 3], [])


@each_orient
@pytest.mark.parametrize("rows", [[{"messages": CHAT}], [{"Frage": "Wo?", "Antwort": "Da."}] * 2])
def test_any_columns_and_a_single_row_are_read(folder, orient, rows):
    assert folder.clean("a.json", pd.DataFrame(rows).to_json(orient=orient)) == rows


def test_a_table_that_the_json_module_wrote_may_hold_nan(folder):
    rows = [{**row, "prompt": "NaN"} for row in ROWS]
    assert folder.clean("a.json", json.dumps(pd.DataFrame(rows).to_dict())) == rows


def test_a_table_with_its_schema_is_read(folder):
    assert folder.clean("a.json", pd.DataFrame(ROWS).to_json(orient="table", index=False)) == ROWS


@pytest.mark.slow
@each_orient
@pytest.mark.parametrize("label", ["{}", "row {}"])
def test_a_table_that_is_larger_than_the_sample_is_read(folder, orient, label):
    rows = [{"body": f"{number:03000}", "label": number} for number in range(400)]
    text = pd.DataFrame(rows, [label.format(n) for n in range(400)]).to_json(orient=orient)
    assert folder.clean("a.json", text) == rows


@pytest.mark.parametrize(
    "record",
    [
        {"chosen": CHAT[1], "rejected": CHAT[1]},
        {"choices": {"0": "a", "1": "b"}, "prompt": "Pick.", "completion": "a"},
        {"prompt": {"en": "a", "de": "b"}, "completion": {"en": "c", "de": "d"}},
        {"columns": ["a"], "data": [[1]], "text": "b"},
    ],
)
def test_a_lone_record_is_no_table(folder, record):
    assert folder.clean("a.json", json.dumps(record)) == [record]


def test_a_bad_value_rejects_only_its_row(folder):
    result = folder.read("a.json", b'{"text": {"0": "a", "1": "\xff", "2": {"b": 1, "b": 2}}}')
    assert (result.lines, result.rejects) == ([1], [(2, "invalid_text"), (3, "invalid_json")])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"text": {"0": "a", "1": "b", "0": "c"}}', "occurs twice"),
        ('{"text": {"0": "a", "1": "b', "cut off"),
        ('{"columns": ["a", "b"], "data": [[1, 2], [3]]}', "a value for each column"),
        ('{"columns": ["a", "a"], "data": [[1, 2]]}', "occurs twice"),
    ],
)
def test_a_table_that_would_lose_a_value_is_refused(folder, text, cause):
    assert cause in folder.refusal("a.json", text)


def test_a_table_past_the_limit_is_refused_with_a_remedy(folder, monkeypatch):
    monkeypatch.setattr(json_table, "_MAX_TABLE_SIZE", 50)
    refusal = folder.refusal("a.json", pd.DataFrame(ROWS).to_json())
    assert 'up to 50 bytes. Save it by to_json(orient="records", lines=True)' in refusal
