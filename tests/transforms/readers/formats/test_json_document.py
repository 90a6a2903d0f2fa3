import contextlib
import json
import random

import pytest

from tests.transforms.readers.reading import RECORDS, ROUNDS, WRITERS, mutate
from tokenloom.transforms.core.errors import TokenloomError

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
BAD_ELEMENTS = ['{"a": 1}', '{"a": tru}', '"x, ]"', "null", "[1]", r'{"a": "\ud800"}', '{"a": 2}']
REASONS = ["invalid_json", "not_an_object", "not_an_object", "not_an_object", "invalid_text"]


@pytest.mark.parametrize("unit_size", [5, 1000])
@pytest.mark.parametrize(("gap", "first"), [("", 1), ("\n", 2)])
def test_bad_elements_are_rejected_by_line_or_else_by_number(folder, unit_size, gap, first):
    text = f"[{gap}" + f",{gap}".join(BAD_ELEMENTS) + f"{gap}]\n"
    result = folder.read("a.json", text, unit_size=unit_size)
    assert (result.values, result.lines) == ([{"a": 1}, {"a": 2}], [first, first + 6])
    assert result.rejects == list(enumerate(REASONS, first + 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["array.json", "pretty.json", "wrapped.json"])
def test_an_array_cut_off_anywhere_after_its_first_record_is_refused(folder, name):
    data = WRITERS[name](RECORDS)
    for size in range(data.index(b"}") + 1, len(data)):
        assert "cut off" in folder.refusal(name, data[:size])


def test_the_refusal_names_the_line_of_the_unfinished_record(folder):
    assert folder.refusal("a.json", '[\n{"a": 1},\n\n{"a": "5" x"}\n]').startswith(", line 4:")
    assert folder.refusal("a.json", '{\n"a": 1\n}\n{\n"a": 2').startswith(", line 4:")


def test_records_hidden_between_two_stray_quotes_all_count_as_rejected(folder):
    text = '[{"a": "1"}, {"a": "2" x"}, {"a": "3"}, {"a": "4" x"}, {"a": "5"}]'
    result = folder.read("a.json", text)
    assert (result.values, len(result.rejects)) == ([{"a": "1"}, {"a": "5"}], 3)


def test_a_second_array_is_not_ignored(folder):
    assert "goes on" in folder.refusal("a.json", json.dumps(RECORDS) + "\n" + json.dumps(RECORDS))
    wrapped = json.dumps({"data": RECORDS * 9000})
    assert "goes on" in folder.refusal("a.json", wrapped + "\n" + wrapped)


def test_two_lists_of_records_are_ambiguous(folder):
    text = json.dumps({"train": RECORDS, "test": RECORDS})
    assert 'both "train" and "test"' in folder.refusal("a.json", text)


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_the_records_are_found_among_other_keys(folder, indent):
    document = {"authors": [{"name": "A"}], "meta": {"x": "]"}, "rows": RECORDS, "see": [{"u": 1}]}
    assert folder.clean("a.json", json.dumps(document, indent=indent)) == RECORDS


@pytest.mark.parametrize(
    ("key", "records"),
    [
        ("daten", [{"Frage": "a", "Antwort": "b"}] * 2),
        ("conversations", [{"messages": CHAT}] * 2),
        ("messages", [{"prompt": "a", "completion": "b"}] * 2),
        ("data", [{"from": "web", "text": "a"}] * 2),
    ],
)
def test_any_key_can_hold_the_records(folder, key, records):
    assert folder.clean("a.json", json.dumps({key: records})) == records


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT},
        {"dialog": CHAT},
        {"conversations": [{"from": "human", "value": "Hi"}]},
        {"sources": [{"text": "a"}], "prompt": "b", "completion": "c"},
    ],
)
def test_a_lone_record_is_not_taken_for_a_wrapper(folder, record, indent):
    assert folder.clean("a.json", json.dumps(record, indent=indent)) == [record]


@pytest.mark.parametrize("gap", ["", " ", "\n\n", ",\n"])
@pytest.mark.parametrize("indent", [None, 0, 4])
def test_objects_may_follow_one_another(folder, gap, indent):
    text = gap.join(json.dumps(record, indent=indent) for record in RECORDS)
    assert folder.clean("a.jsonl", text, unit_size=40) == RECORDS


def test_an_empty_array_and_a_trailing_comma_are_fine(folder):
    assert folder.clean("a.json", "[ ]\n") == []
    assert folder.clean("a.json", '[{"a": 1},]') == [{"a": 1}]


def test_a_comment_before_the_array_is_named(folder):
    assert "comment" in folder.refusal("a.json", "// notes\n" + json.dumps(RECORDS, indent=2))


def test_a_record_that_never_ends_is_refused_at_the_limit(folder):
    text = '[\n{"a": 1},\n{"a": "' + "x" * 200_000
    refusal = folder.refusal("a.json", text, unit_size=1000, max_record_size=1000)
    assert refusal.startswith(", line 3: the record here does not end within 1,000 bytes")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["array.json", "pretty.json", "wrapped.json", "objects.json"])
def test_a_mutated_file_never_loses_a_record_silently(folder, name):
    generator = random.Random(name)
    data = WRITERS[name](RECORDS)
    for _ in range(ROUNDS):
        mutated = mutate(data, generator)
        try:
            result = folder.read(name, mutated, unit_size=generator.randrange(1, 400))
        except TokenloomError:
            with pytest.raises(ValueError):
                json.loads(mutated)
            continue
        assert result.rejects or len(result.values) == len(RECORDS), mutated
        with contextlib.suppress(ValueError):
            expected = json.loads(mutated)
            if isinstance(expected, list) and not result.rejects:
                assert result.values == expected
