import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenloom import TokenloomError, UsageError
from tokenloom.transforms.core.numbers import parse_float
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping import patterns, shape
from tokenloom.transforms.shaping.compiled import _NotSimple
from tokenloom.transforms.shaping.expressions import Expression
from tokenloom.transforms.shaping.fields import check_fields

RECORD = {
    "score": 10,
    "other": 9,
    "price": parse_float("1.50"),
    "zero": 0,
    "id": "007",
    "yes": True,
    "no": False,
    "null": None,
    "blank": "",
    "lang": "en",
    "First Name": "Ann",
    "options": ["a", "b"],
    "meta": {"score": 3, "items": [1, 2]},
    "pick": 1,
    "letter": "lang",
}


def cell(value):
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "" if value is None else getattr(value, "spelling", str(value))


ROW = UntypedRecord({name: cell(value) for name, value in RECORD.items()})
EITHER = pytest.mark.parametrize("record", [RECORD, ROW], ids=["json", "csv"])


@EITHER
@pytest.mark.parametrize(
    "condition",
    [
        *("score >= 4 and lang == 'en'", "score > other", "score == 10", "score in [1, 10]"),
        *("1 < price < 2", "price == 1.5", "score - other == 1", "score * 2 == 20", "not zero"),
        *("score % 2 == 0", "score is even", "score ** 2 == 100", "score is number", "-score < 0"),
        *("yes", "not no", "yes == true", "no is false", "id == '007'", "id | length == 3"),
        *("not null", "null is none", "null == none", "null != 3", "absent is not defined"),
        *("null | default(5) == 5", "null | int == 0", "not blank", "blank == ''"),
        *("'a' in options", "options | length == 2", "meta.score == 3", "meta.items[1] == 2"),
        *("not meta.values", "not absent.deeper", "record['First Name'].startswith('A')"),
        *("record[letter] == 'en'", "[score, other] | max == 10", "price | round == 2"),
        *("{1: 'b'}.get(pick) == 'b'", "meta.get('nothing') is none"),
    ],
)
def test_a_condition_holds_of_the_same_record_in_json_and_in_csv(condition, record):
    for source, expected in ((condition, True), (f"not ({condition})", False)):
        expression = Expression(source)
        assert expression.evaluate(record) is expected
        assert expression.evaluate_in_sandbox(record) is expected


@EITHER
@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ id }} at {{ price }}, {{ price ~ '!' }}\n", "007 at 1.50, 1.50!\n"),
        ("={{ score + other }} {{ score / 4 }} {{ '%.1f' % price }}", "=19 2.5 1.5"),
        ("{{ options[pick] }}{{ 'XY'[pick] }}{{ {0: 'no', 1: 'yes'}[pick] }}", "bYyes"),
        ("{{ lang + id }}/{{ '-' * pick }}", "en007/-"),
        ("{{ options | join(', ') }}.", "a, b."),
        ("{% for it in options %}{{ loop.index }}. {{ it }}\n{% endfor %}", "1. a\n2. b\n"),
        ("a{% if null %}b{% elif yes %}c{% else %}d{% endif %}", "ac"),
        ("{{ meta | tojson }} {{ score | tojson }}", '{"score": 3, "items": [1, 2]} 10'),
        ("{% set n = namespace(x=0) %}{% for i in range(pick) %}{{ n.x }}{% endfor %}", "0"),
        ("plain", "plain"),
        ("", ""),
    ],
)
def test_a_template_prints_the_same_from_json_and_from_csv(template, text, record):
    expression = Expression(template, "field")
    assert expression.evaluate(record) == expression.evaluate_in_sandbox(record) == text


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ options }}", ["a", "b"]),
        ("{{ options | map('upper') }}", ["A", "B"]),
        ("{{ score > 3 }}", True),
        ("{{ score }}", 10),
        ("{{ [{'role': 'user', 'content': id}] }}", [{"role": "user", "content": "007"}]),
    ],
)
def test_a_lone_expression_keeps_its_type(template, value):
    found = Expression(template, "field").evaluate(RECORD)
    assert (found, type(found)) == (value, type(value))


def test_no_cell_reaches_the_shaped_record():
    found = Expression("{{ {'a': [score], 'b': options} }}", "field").evaluate(ROW)
    assert found == {"a": ["10"], "b": '["a", "b"]'}
    assert (type(found["a"][0]), type(found["b"])) == (str, str)


def test_a_string_in_json_is_text_whatever_it_looks_like():
    assert Expression("a and a + b == '02'").evaluate({"a": "0", "b": "2"})


def test_data_is_never_run():
    text = "{{ 7 * 7 }} {% raw %} <b>&\r\n"
    raw = RawRecords([{"a": text}], [1], [], 1)
    (record,) = shape(raw, Shaping(set=(("b", "[{{ a }}]"), ("c", "{{ b }}!")))).values
    assert record == {"a": text, "b": f"[{text}]", "c": f"[{text}]!"}
    assert raw.values == [{"a": text}]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("a {{ null }}", '"null" is missing or null'),
        ("{{ absent }}", '"absent" is missing or null'),
        ("a {{ meta.nothing }}", '"nothing" is missing or null'),
        ("{{ [lang, none] | join }}", "null value"),
        ("{{ score // zero }}", "by zero"),
        ("{{ lang > 3 }}", "FIELD | float"),
        ("a {{ lang.upper }}", '"upper" is missing'),
        ("{{ options.append(1) }}", "unsafe"),
        ("{{ lang.__class__.mro() }}", "missing"),
        ("{{ (lang | attr('__class__')).mro() }}", "unsafe"),
        ("{{ lang * 10 ** 12 }}", "built more than 16,00"),
    ],
)
def test_a_failure_rejects_the_record_with_its_cause(template, cause):
    with pytest.raises(Rejected) as caught:
        Expression(template, "field").evaluate(RECORD)
    assert caught.value.reason == "expression_error"
    assert caught.value.detail.startswith("--set field")
    assert cause in caught.value.detail


def test_a_template_that_never_ends_stops_the_run_after_a_few_records():
    loop = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    raw = RawRecords([{}] * 1000, list(range(1000)), [], 1000)
    with pytest.raises(
        TokenloomError, match=r"--set x was stopped on 10 records.* 1,000,\d+ steps"
    ):
        shape(raw, Shaping(set=(("x", loop),)))


@pytest.mark.parametrize(
    ("source", "field", "said"),
    [
        ("score >=", None, "--where is not valid Jinja"),
        ("score = 4", None, "Compare with =="),
        ("{{ score > 4 }}", None, "Leave out the braces"),
        ("a && b", None, "Write `and`"),
        ("len(text) > 4", None, "no function len"),
        ("a\n{{ b | lenght if c }}", "x", "--set x, line 2 .* Did you mean length"),
        ("{{ a | random }}", "x", "no filter random"),
        ("{% include 'other' %}", "x", "cannot load"),
        ('{{ "\\ud800" }}', "x", "not a character"),
        ("(" * 2000 + "a" + ")" * 2000, None, "nested too deeply"),
    ],
    ids=range(10),
)
def test_what_does_not_compile_is_named(source, field, said):
    with pytest.raises(UsageError, match=said):
        Expression(source, field)


@EITHER
@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("scroe > 3", 'reads "scroe".* Did you mean score'),
        ("meta.scor == 3", r"Did you mean meta\.score"),
        ("first_name", r'Did you mean record\["First Name"\]'),
        ("lang == english", 'quote it: "english"'),
        ("optionss is defined", "Did you mean options"),
    ],
)
def test_a_field_that_no_record_has_is_an_error(where, said, record):
    with pytest.raises(TokenloomError, match=said):
        check_fields(Shaping(where=where), [record], "a.jsonl")


def test_records_are_taken_only_until_each_field_has_occurred():
    records = iter([{"a": 1}, {"b": {"c": None}}, {"left": "over"}])
    templates = (("x", "{% set y = a %}{{ y }}"), ("z", "{{ x }}{{ b.c }}"))
    check_fields(Shaping(set=templates), records, "a.jsonl")
    assert list(records) == [{"left": "over"}]
    check_fields(Shaping(where="not deleted | default(false)"), [{"a": 1}], "a.jsonl")


def combined(parts):
    two = "({} == {})", "({} < {})", "({} != {})", "({} in {})", "({} not in {})", "({} and {})"
    two += "({} or {})", "({} + {})", "({} - {})", "({} * {})", "({} / {})", "({} % {})"
    two += "({} ~ {})", "({})[{}]", "[{}, {}]", "({} | default({}))", "({} | join({}))"
    two += "({}).startswith({})", "({}).split({})", "({})[{}:]", "{{ {}: {} }}", "({}, {})"
    one = "(not {})", "(-{})", "({}).k", "({}).strip()", "({} is none)", "({} is defined)"
    one += (
        *(f"({{}} | {it})" for it in ("length", "trim", "upper", "lower", "int", "float", "abs")),
    )
    return st.one_of(
        st.builds(str.format, st.sampled_from(two), parts, parts),
        st.builds(str.format, st.sampled_from(one), parts),
        st.builds("({} if {} else {})".format, parts, parts, parts),
    )


ATOMS = st.sampled_from(["a", "b", "c", "record['a']", "1", "0", "2.5", "'1'", "'k'", "none"])
SOURCES = st.recursive(ATOMS, combined, max_leaves=4)
VALUES = [None, 0, 1, parse_float("2.50"), True, "", "1", " k ", ["k", 1], {"k": "1"}]
RECORDS = st.dictionaries(st.sampled_from("abc"), st.sampled_from(VALUES), min_size=2)


@pytest.mark.slow
@settings(max_examples=150)
@given(SOURCES, st.lists(RECORDS, min_size=3, max_size=3))
def test_the_compiled_function_equals_the_sandbox(source, records):
    branches = f"<{{% if {source} %}}{{{{ {source} }}}}{{% else %}}no{{% endif %}}"
    for expression in (
        Expression(source),
        Expression(f"{{{{ {source} }}}}", "x"),
        Expression(branches, "x"),
    ):
        assert expression._compiled or "[" in source or "{" in source
        for record in (
            *records,
            *(UntypedRecord({k: cell(v) for k, v in it.items()}) for it in records),
        ):
            assert_compiled_equals_sandbox(expression, record)


def assert_compiled_equals_sandbox(expression, record):
    """`evaluate` would hide a compiled function that raises, by going on to the sandbox."""
    try:
        expected = repr(expression.evaluate_in_sandbox(record))
    except Rejected:
        expected = None
    try:
        found = repr(expression._compiled(record)) if expression._compiled else expected
    except _NotSimple:
        return  # It leaves `*` and `%` on text to the sandbox's limits.
    except Exception:
        found = None
    assert found == expected


def test_that_comparison_fails_where_the_compiled_function_raises():
    expression = Expression("a == 1")
    expression._compiled = lambda record: 1 / 0
    with pytest.raises(AssertionError):
        assert_compiled_equals_sandbox(expression, {"a": 1})


TEXT = {"text": "Is 48/2 = 24? So #### 72", "id": 1234}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"text is search('\d+/\d')", True),
        (r"text is match('\d')", False),
        (r"text is match('(?i)is\b')", True),
        (r"id is match('12')", True),
        (r"text | regex_search('#### (\d+)')", "72"),
        (r"text | regex_search('x+') | default('none')", "none"),
        (r"text | regex_findall('\d+')", ["48", "2", "24", "72"]),
        (r"text | regex_replace('(\d+)/(\d+)', '\2 into \1')", "Is 2 into 48 = 24? So #### 72"),
        (r"'né é' | regex_replace('é$', 'è')", "né è"),
        (r"text | regex_replace('\?.*')", "Is 48/2 = 24"),
        (r"('a' * 5000 ~ '!') is match('(a+)+$')", False),
    ],
)
def test_regular_expressions(source, expected):
    expression = Expression(f"{{{{ {source} }}}}", "x")
    assert expression.evaluate(TEXT) == expected
    assert_compiled_equals_sandbox(expression, TEXT)


def test_a_pattern_that_is_wrong_or_costly_is_refused(monkeypatch):
    with pytest.raises(UsageError, match=r"--where .* no lookaround.*\(\?="):
        Expression("text is search('a(?=b)')")
    with pytest.raises(Rejected, match=r"no ignorecase.* \(\?i\)"):
        Expression("a is search('b', ignorecase=true)").evaluate({"a": "B"})
    with pytest.raises(Rejected, match="built more than"):
        Expression("{{ a | regex_replace('a', a) }}", "x").evaluate({"a": "a" * 50_000})
    monkeypatch.setattr(patterns, "_MOST_SECONDS", -1)
    with pytest.raises(Rejected, match="whole text again"):
        Expression("{{ a | regex_findall('a*b|a') }}", "x").evaluate({"a": "a" * 200_000})


@pytest.mark.parametrize(
    ("exclude", "gone", "staying"),
    [
        ("user == 13", [{"user": it} for it in (13, "13", 13.0)], [{"user": "130"}, {}]),
        ("user == '13'", [{"user": 13}, UntypedRecord(user="13")], [{"user": "013"}]),
        ("user in [7, '13']", [{"user": "7"}, {"user": 13}], [{"user": 1}, {"user": [7]}]),
        ("user | round in (7, 8)", [{"user": 7.2}], [{"user": 9}, {"user": None}]),
        ("13 in [user, author]", [{"author": "13"}], [{"author": 1}]),
        ("user is in [13] or user is eq 7", [{"user": "13"}, {"user": "7"}], [{"user": "1"}]),
        ("user in range(13, 15)", [{"user": "14"}], [{"user": "15"}, {"user": "x"}]),
        ("all | selectattr('id', '==', 13) | list", [{"all": [{"id": "13"}]}], [{"all": []}]),
        ("all | reject('ne', 13) | list", [{"all": ["13"]}], [{"all": ["1"]}]),
        ("13 in users", [{"users": ["13"]}], [{"users": ["130"]}]),
        ("user != 13", [{"user": 1}], [{"user": "13"}, {}, UntypedRecord(user="")]),
        ("a.age < 13 or 'x' in b", [{"b": "axe"}, {"a": {"age": 1}}], [{"b": "y"}, {"a": {}}]),
        ("user == 1 and (a < 3 or b)", [{"user": 1, "b": True}], [{"user": 1}, {"b": True}]),
        ("not consent", [{"consent": False}], [{}]),
        ("consent is not defined", [{}], [{"consent": False}]),
        ("mail is search('@x[.]org$')", [{"mail": "a@x.org"}], [{"mail": "a@y.org"}, {}]),
    ],
)
def test_exclude_misses_no_spelling_of_an_id_and_keeps_records_without_it(exclude, gone, staying):
    records = [*gone, *staying]
    raw = RawRecords(records, list(range(len(records))), [], len(records))
    shaped = shape(raw, Shaping(exclude=exclude))
    assert shaped.values == staying
    assert [it.reason for it in shaped.rejects] == ["filtered"] * len(gone)
