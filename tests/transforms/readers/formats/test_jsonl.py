import copy
import gzip
import json
import random

import pytest

from tests.transforms.readers.reading import RECORDS, ROUNDS, as_jsonl, mutate
from tokenloom.transforms.readers.formats import jsonl

GOOD = '{"text": "good"}\n'


def test_no_type_is_guessed(folder):
    answers = ["2", 4, "2031-04-05", 10**30]
    values = folder.clean("a.jsonl", as_jsonl({"completion": answer} for answer in answers))
    assert [repr(value["completion"]) for value in values] == list(map(repr, answers))


@pytest.mark.parametrize("neighbour", [GOOD, "broken\n"])
def test_a_number_keeps_its_spelling_and_stays_a_number(folder, neighbour):
    value = folder.read("a.jsonl", '{"a": 1.50, "b": 1e3, "c": 0.5}\n' + neighbour).values[0]
    assert (value["a"].spelling, copy.deepcopy(value)["b"].spelling) == ("1.50", "1e3")
    assert json.dumps(value) == '{"a": 1.5, "b": 1000.0, "c": 0.5}'


@pytest.mark.parametrize(
    ("line", "reason", "detail"),
    [
        (rb'{"text": "\ud83d"}', "invalid_text", r"\ud83d"),
        (b'{"text": "caf\xe9"}', "invalid_text", "0xE9"),
        (b'{"text": "cut in ha', "invalid_json", "unterminated string"),
        (b'{"meta": [{"id": 1}, {"id', "invalid_json", "unterminated string"),
        (b'{"text": "a",', "invalid_json", "its end"),
        (b'{"text": "a",}', "invalid_json", "comma"),
        (b"{'text': 'a'}", "invalid_json", "double quotes"),
        (b"// a note", "invalid_json", "comment"),
        (b'{"text": "a", "text": "b"}', "invalid_json", "'text' occurs twice"),
        (b'{"a": [{"b": 1, "b": 2}]}', "invalid_json", "'b' occurs twice"),
        (b'{"a": ' + b"1" * 5000 + b"}", "invalid_json", "digits"),
        (b'[{"text": "a"}]', "not_an_object", "an array"),
        (b"null", "not_an_object", "null"),
        (b'{"a":' + b"[" * 100 + b"]" * 100 + b"}", "nested_too_deep", "100"),
        (b'{"a":' * 50_000, "nested_too_deep", "100"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_line_is_rejected_alone_even_when_it_is_first(folder, line, reason, detail):
    for good_lines in (1, 2):
        result = folder.read("a.jsonl", line + b"\n" + GOOD.encode() * good_lines + line)
        assert result.rejects == [(1, reason), (good_lines + 2, reason)]
        assert result.values == [{"text": "good"}] * good_lines
        assert detail in result.details[0]


def test_a_record_at_the_nesting_limit_is_kept(folder):
    line = '{"b": [], "a":' + "[" * 99 + "]" * 99 + "}"
    assert folder.clean("a.jsonl", line) == [json.loads(line)]


def test_files_joined_by_cat_lose_nothing(folder):
    part = "\ufeff" + as_jsonl(RECORDS).rstrip("\n")
    result = folder.read("a.jsonl", part + part + "\n" + part)
    assert (result.values, result.lines) == (RECORDS * 3, [1, 2, 3, 3, 4, 5, 6, 7, 8])


def test_harmless_departures_from_json_are_read(folder):
    text = '{"a": NaN},\n{"a": 1, "a": 1}\n\u00a0\n  {"a": "\\u003a"}  \n'
    assert folder.clean("a.jsonl", text) == [{"a": None}, {"a": 1}, {"a": ":"}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("unit_size", [9000, 1 << 20])
def test_a_line_over_the_limit_is_rejected_and_the_rest_kept(folder, pack, unit_size):
    data = pack((GOOD + as_jsonl([{"text": "a" * 400_000}]) + GOOD).encode())
    result = folder.read("a.jsonl", data, max_record_size=1000, unit_size=unit_size)
    assert (result.lines, result.rejects) == ([1, 3], [(2, "record_too_large")])


def test_a_line_far_longer_than_a_unit_is_whole(folder):
    records = [{"text": "a" * 1_500_000}, {"text": "b"}]
    assert folder.clean("a.jsonl", as_jsonl(records), unit_size=100_000) == records


@pytest.mark.slow
def test_mutated_lines_are_judged_as_the_standard_library_judges_them(folder):
    generator = random.Random(0)
    seed = '{"first": "é\\ud83d\\ude42\\n\\\\", "second": [1.50, -2e3, true, {"k": null}]}'.encode()
    for _ in range(ROUNDS):
        lines = [seed] * 2 + [mutate(seed, generator) for _ in range(generator.choice([1, 20]))]
        expected = {n: reference(line) for n, line in enumerate(lines, 1)}
        result = folder.read("a.jsonl", b"\n".join(lines))
        kept = {n: value for n, value in expected.items() if value is not None}
        assert dict(zip(result.lines, result.values, strict=True)) == kept
        assert {line for line, _ in result.rejects} == expected.keys() - kept.keys()


def reference(line):
    try:
        value = json.loads(line.decode().strip(",\t"))
        json.dumps(value, ensure_ascii=False).encode()
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    "chat",
    [CHAT, [{"value": "Hi", "from": "human"}], [{"name": "a", "role": "user", "content": "Hi"}]],
)
@pytest.mark.parametrize("count", [1, 3])
def test_a_bare_list_of_turns_is_a_conversation(folder, chat, count):
    expected = [{"messages": chat}] * count
    assert folder.clean("a.jsonl", as_jsonl([chat] * count)) == expected
    assert folder.clean("a", json.dumps([chat] * count, indent=1)) == expected
    # A comma after a line leaves it to the careful decoder.
    mixed = as_jsonl([{"messages": chat}]) + json.dumps(chat) + ",\n"
    assert folder.clean("a", mixed) == [{"messages": chat}] * 2


def test_other_lists_are_no_conversations(folder):
    result = folder.read("a.jsonl", as_jsonl([CHAT, [], [*CHAT, "Bye"], RECORDS, CHAT]))
    assert result.rejects == [(line, "not_an_object") for line in (2, 3, 4)]
    records = [{"from": "web", "text": "a"}] * 2
    assert folder.clean("a.jsonl", json.dumps(records)) == records


@pytest.mark.parametrize(
    "line",
    [
        r'{"text": "a", "te\u0078t": "b"}',
        r'{"text": "a", "text": "\u003a"}',
        r'{"text": "a", "\u0074ext": "b", "at": "12\u003A00"}',
        r'{"a\u003a": 1, "a\u003A": 2}',
        r'[{"role": "user", "role": "\u003a"}]',
    ],
)
@pytest.mark.parametrize(
    "neighbour", [GOOD, '{"text": "\\u003a"}\n', '{"a": "\\\\u003a"}\n', "a:\n"]
)
def test_a_repeated_key_is_noticed_in_any_spelling(folder, line, neighbour):
    result = folder.read("a.jsonl", GOOD + line + "\n" + neighbour)
    assert result.rejects[0] == (2, "invalid_json")
    assert "occurs twice" in result.details[0]
    assert result.lines == ([1] if neighbour == "a:\n" else [1, 3])


def test_an_escaped_colon_on_another_line_hides_no_repeated_key(folder):
    result = folder.read("a.jsonl", '{"a": 1, "a": 2}\n{"a": "\\u003a"}\n')
    assert (result.values, result.rejects) == ([{"a": ":"}], [(1, "invalid_json")])


@pytest.mark.parametrize("bad", [json.dumps({"messages": CHAT})[:-3], '{"a": 1, "a": 2}', "7"])
def test_only_a_bad_line_is_decoded_again(folder, monkeypatch, bad):
    decoded, decode = [], jsonl.decode_record
    monkeypatch.setattr(jsonl, "decode_record", lambda it: decoded.append(it) or decode(it))
    assert len(folder.read("a.jsonl", GOOD * 50 + bad + "\n" + GOOD * 50).values) == 100
    assert decoded == [bad.encode()]


@pytest.mark.parametrize(
    ("key", "beside"),
    [("data", {"next": "c2"}), ("results", {"count": 9, "previous": None}), ("items", {})],
)
def test_pages_of_an_api_give_their_records(folder, key, beside):
    pages = [{**beside, key: items} for items in (RECORDS[:2], [], [RECORDS[2], 5])]
    result = folder.read("a.jsonl", as_jsonl([*pages, {"error": "slow down"}]), unit_size=50)
    assert (result.values, result.lines) == ([*RECORDS, {"error": "slow down"}], [1, 1, 3, 4])
    assert result.rejects == [(3, "not_an_object")]
    pages[-1][key].pop()
    for text in json.dumps(pages), "\n".join(json.dumps(page, indent=1) for page in pages):
        assert folder.clean("a.json", text) == RECORDS


@pytest.mark.parametrize(
    "record",
    [
        {"data": CHAT, "next": 2},
        {"Frage": "Wo?", "results": RECORDS},
        {"prompt": "Find it.", "completion": "No.", "items": RECORDS, "count": 3},
        {"data": ["Hi", "Hello"], "count": 2},
    ],
)
def test_a_record_that_holds_a_list_is_no_page(folder, record):
    assert folder.clean("a.jsonl", as_jsonl([record] * 2)) == [record] * 2
