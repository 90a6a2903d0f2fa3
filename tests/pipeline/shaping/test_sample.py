"""A large input that is faulty throughout is refused before any job runs, and no other is."""

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import write_jsonl
from tokenloom.pipeline.plan import sample
from tokenloom.transforms.encoders.reference import ReferenceEncoder

GOOD = {"instruction": "Count. " * 50, "output": "One."}
EMPTY = GOOD | {"output": ""}


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(sample, "_SMALLEST_INPUT_TO_REFUSE", 0)


def run(folder, *files, **options):
    for number, records in enumerate(files):
        write_jsonl(folder / "in" / f"{number}.jsonl", records)
    return tokenloom.run(folder / "in", tokenizer=GPT2, output=folder / "out", **options)


@pytest.mark.parametrize(
    ("files", "name"),
    [([[EMPTY] * 900], "0"), ([[GOOD] * 300, [EMPTY] * 900], "1"), ([[EMPTY] * 120] * 20, "0")],
    ids=["one", "beside a sound one", "more than are sampled"],
)
def test_files_that_are_faulty_throughout_are_refused(tmp_path, in_this_process, files, name):
    with pytest.raises(tokenloom.TokenloomError, match=rf'{name}.jsonl, line 1: "output" is empty'):
        run(tmp_path, *files)
    assert in_this_process.titles == []


def test_so_is_one_on_which_the_template_always_fails(tmp_path, in_this_process):
    (template := tmp_path / "a.jinja").write_text(
        "{% for m in messages %}{{ raise_exception('no counting') if 'Count.' in m.content }}"
        "<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
        "{{ '<assistant>' if add_generation_prompt }}"
    )
    with pytest.raises(tokenloom.TokenloomError, match=r"from all over .* no counting"):
        run(tmp_path, [GOOD] * 300, chat_template=template)
    assert in_this_process.titles == []


@pytest.mark.parametrize("before", [[], [GOOD | {"output": " "}]], ids=["first", "second"])
def test_a_huge_record_is_left_to_the_fast_encoder(tmp_path, in_this_process, monkeypatch, before):
    encode, lengths = ReferenceEncoder.encode, []

    def counting(self, texts, *arguments):
        lengths.extend(map(len, texts))
        return encode(self, texts, *arguments)

    monkeypatch.setattr(ReferenceEncoder, "encode", counting)
    huge = GOOD | {"instruction": "Count to ten. " * 100_000}
    assert run(tmp_path, [*before, huge], max_reject_rate=0.5).stats["rows_written"] == 1
    assert 0 < sum(lengths) < len(huge["instruction"]) / 4


@pytest.mark.parametrize("start", [EMPTY, {"unknown": "a " * 200}, "not an object " * 30])
def test_a_file_that_only_starts_badly_is_read(tmp_path, start):
    result = run(tmp_path, [start] * 200 + [GOOD] * 400, max_reject_rate=0.4)
    assert result.stats["rows_written"] == 400


@pytest.mark.parametrize(("faulty", "rate"), [(10, 0.05), (400, 0.6)])
def test_a_faulty_file_that_the_rate_allows_is_read(tmp_path, faulty, rate):
    large = EMPTY | {"instruction": "Count. " * 2000}
    result = run(tmp_path, [GOOD] * 300, [large] * faulty, max_reject_rate=rate)
    assert result.stats["rejected"] == {"empty_answer": faulty}
