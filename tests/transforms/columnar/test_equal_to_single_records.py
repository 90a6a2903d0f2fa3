"""The columnar path gives what the code for single records gives, whatever the input."""

import json
import random

import pyarrow as pa
import pytest

from tests.models import GPT2, SMOL, T5
from tests.transforms.tokenize.running import rules_of, staged
from tokenloom.transforms.columnar.parse import parse
from tokenloom.transforms.columnar.tokenize import tokenize_unit
from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.core.units import Input
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.readers import Limits, UnitBytes
from tokenloom.transforms.readers.formats.arrow import ArrowStream, serialize
from tokenloom.transforms.readers.formats.jsonl import JsonLines
from tokenloom.transforms.shaping import shape
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer, record_tokenizer

FIELDS = {
    "sft": ("prompt", "completion"),
    "preference": ("prompt", "chosen", "rejected"),
    "text": ("text",),
}
WORDS = [
    "plum",
    " pear",
    " fig",
    " é",
    "梨",
    "👍",
    "\n",
    " ",
    ":",
    '"',
    "\\",
    "\x1c",
    "\u3000",
    "7",
]
MESSAGES = [{"role": "user", "content": "Why?"}]
ODD_TEXTS = [
    *("", " ", "\u3000\x1f\n", None, "same", "same", "[INST] x", '{"a": 1}', "word " * 70),
    *("a<|endoftext|>", "<|endof", "text|>", "</s>", "<|im_end|> b", " " + json.dumps(MESSAGES)),
]
ODD_VALUES = [4, 2.50, True, [], MESSAGES, {"image": "a.png"}, "\ud800"]


def make_records(chance, task, has_types):
    def text():
        if chance.random() < 0.1:
            return chance.choice(ODD_TEXTS)
        return "".join(chance.choices(WORDS, k=chance.randint(1, 30)))

    records = [
        {"id": chance.choice(["a", "b:", None]), **{name: text() for name in FIELDS[task]}}
        | {"n": chance.randrange(4), "system": "Be brief." if chance.random() < 0.03 else None}
        for _ in range(150)
    ]
    for record in [] if has_types else chance.sample(records, 25):
        name = chance.choice([*record, "images", "extra", "instruction"])
        record[name] = chance.choice(ODD_VALUES)
        if chance.random() < 0.3:
            del record[name]
    return records


def as_json_lines(chance, task):
    first = FIELDS[task][0].encode()
    faults = [
        lambda line: b"",
        lambda line: line + b"\r",
        lambda line: b"\xef\xbb\xbf" + line,
        lambda line: line + line,
        lambda line: line[:-9],
        lambda line: line.replace(b", ", b",\n", 1),
        lambda line: line.replace(b"plum", b"pl\xffm"),
        lambda line: b'{"%s": "other", %s' % (first, line[1:]),
        lambda line: b'{"%s" : "\\\\", %s' % (b"\\u%04x%s" % (first[0], first[1:]), line[1:]),
        lambda line: b'{"n": 9, ' + line[1:],
        lambda line: line[:-1] + b" " * 3000 + b"}",
        lambda line: json.dumps(MESSAGES).encode(),
    ]
    lines = [
        json.dumps(record, ensure_ascii=chance.random() < 0.5).encode(errors="backslashreplace")
        for record in make_records(chance, task, has_types=False)
    ]
    for at, fault in zip(chance.sample(range(len(lines)), len(faults)), faults, strict=True):
        lines[at] = fault(lines[at])
    data = b"\n".join(lines) + chance.choice([b"", b"\n", b"\n\n"])
    return UnitBytes("a.jsonl", data, JsonLines(), 3, Limits(max_record_size=2500))


def as_arrow(chance, task):
    table = pa.Table.from_pylist(make_records(chance, task, has_types=True))
    return UnitBytes("a.arrow", serialize(table.to_batches(40)), ArrowStream(), 0, Limits())


def assert_paths_agree(unit, input, tokenizer):
    """Gives the number of records that took the columnar path."""
    task = tokenizer.rules.task
    raw = shape(unit.parse(), input.shaping)
    records = normalize(raw, input.columns, task, input.shaping)
    expected = tokenize_unit(tokenizer, None, records)

    simple, others = parse(unit, input, task)
    assert others.line_count == raw.line_count
    others = normalize(others, input.columns, task, input.shaping)
    others = simple.counted_in(others) if simple else others
    found = tokenize_unit(tokenizer, simple, others)
    assert found.rejects == expected.rejects
    assert found.metadata.to_pylist() == expected.metadata.to_pylist()
    assert found == expected
    assert (others.unused_fields, others.counters) == (records.unused_fields, records.counters)
    return len(simple.lines) if simple else 0


def tokenizer_of(name, task, **options):
    return RecordTokenizer(staged(name), rules_of(task, **options), Storage())


@pytest.mark.parametrize("task", FIELDS)
@pytest.mark.parametrize("make_unit", [as_json_lines, as_arrow])
@pytest.mark.parametrize(
    ("name", "shaping", "options"),
    [
        (GPT2, Shaping(), {}),
        (GPT2, Shaping(where="n != 2"), {"max_length": 16, "overflow": "terminate"}),
        (GPT2, Shaping(system="Hi."), {"max_length": 24, "overflow": "drop"}),
        (SMOL, Shaping(ignored_fields=("id",)), {"max_length": 32, "special_tokens": "text"}),
        (T5, Shaping(), {"max_length": 12, "truncation_mode": "keep_start"}),
    ],
)
def test_rows_rejects_hashes_and_counts_are_equal(
    task, make_unit, name, shaping, options, monkeypatch
):
    monkeypatch.setattr(record_tokenizer, "BATCH_CHARACTERS", 3000)
    chance, tokenizer = random.Random(f"{task}{options}"), tokenizer_of(name, task, **options)
    input = Input(0, None, {}, shaping=shaping)
    for _ in range(2):
        assert 40 < assert_paths_agree(make_unit(chance, task), input, tokenizer) < 150


@pytest.mark.parametrize(
    ("record", "columns", "options", "is_simple"),
    [
        ({"Q": "Why?", "A": " So."}, {Role.PROMPT: "Q", Role.COMPLETION: "A"}, {}, True),
        ({"prompt": "Why?", "completion": " So."}, {}, {"compat": "dpo", "max_length": 8}, True),
        ({"prompt": "Why?", "completion": " So" * 25_000}, {}, {}, True),
        ({"prompt": "Why?", "completion": " So.", 'a"b': 1}, {}, {}, False),
        ({"prompt": "Why?", "completion": " So.", "meta": {"a": 1}}, {}, {}, False),
        ({"instruction": "Why?", "output": "So."}, {}, {}, False),
    ],
)
def test_a_file_of_one_kind_of_record(record, columns, options, is_simple):
    unit = UnitBytes("a", (json.dumps(record) + "\n").encode() * 2, JsonLines(), 0, Limits())
    tokenizer = tokenizer_of(GPT2, Task.SFT, **options)
    assert assert_paths_agree(unit, Input(0, None, columns), tokenizer) == 2 * is_simple


def test_records_take_the_columnar_path_after_set_has_made_their_fields():
    records = [{"question": f"{n}?", "options": ["a", n], "output": " So."} for n in range(5)]
    records[3]["options"] = [{"image": "a.png"}]
    data = "\n".join(map(json.dumps, records)).encode()
    fields = ("prompt", "{{ question }} {{ options[0] }}"), ("completion", "{{ output }}")
    shaping = Shaping(set=fields, used_fields=("question", "options", "output"))
    unit, input = (
        UnitBytes("a", data, JsonLines(), 0, Limits()),
        Input(0, None, {}, shaping=shaping),
    )
    assert assert_paths_agree(unit, input, tokenizer_of(GPT2, Task.SFT)) == 4
