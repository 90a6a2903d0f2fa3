import json
import math
import re
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

import tokenloom
from tests.lookalikes import save, sentencepiece
from tests.models import BERT, GPT2, SMOL
from tests.pipeline.running import (
    COMMAND,
    ROOT,
    contents,
    expected_rows,
    rejects,
    rows_by_glob,
    rows_by_manifest,
    sums,
    write_jsonl,
)

BAD_LINES = {7: "invalid_json", 150: "empty_answer", 299: "not_an_object"}
RECORDS = [
    {"prompt": f"Count to {n}:", "completion": " and one" * (1 + n * n % 37), "id": n}
    for n in range(1, 301)
]
GOOD = [record for record in RECORDS if record["id"] not in BAD_LINES]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    lines = [json.dumps(record) for record in RECORDS]
    lines[6], lines[149], lines[298] = '{"prompt": ', '{"prompt": "a", "completion": " "}', "[1]"
    path = tmp_path_factory.mktemp("source") / "counting.jsonl"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def output(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    tokenloom.run(source, tokenizer=GPT2, output=folder, unit_size=8000, workers=2)
    return folder


def test_the_shards_hold_the_rows_in_input_order(output, gpt2):
    assert rows_by_glob(output) == rows_by_manifest(output) == expected_rows(gpt2, GOOD)
    shards = list(output.glob("data/*"))
    assert len(shards) > 5
    assert all(re.fullmatch(r"train-\d{5}-[0-9a-f]{16}\.parquet", shard.name) for shard in shards)
    types = [field.type.value_type for field in pq.read_schema(shards[0])]
    assert types == [pa.int32(), pa.int8(), pa.int32()]


def test_a_reject_has_its_line_in_the_file_whichever_unit_it_was_in(output, source):
    found = rejects(output)
    assert {reject["line"]: reject["reason"] for reject in found} == BAD_LINES
    assert {reject["file"] for reject in found} == {str(source)}


def test_the_statistics_are_exact(output, gpt2):
    stats = json.loads((output / "stats.json").read_text())
    rows = expected_rows(gpt2, GOOD)
    lengths = sorted(len(row["input_ids"]) for row in rows)
    assert (stats["records_read"], stats["records_kept"], stats["rows_written"]) == (300, 297, 297)
    assert stats["rejected"] == dict.fromkeys(BAD_LINES.values(), 1)
    assert stats["tokens"] == sum(lengths)
    assert stats["trained_tokens"] == sum(label != -100 for row in rows for label in row["labels"])
    assert stats["unused_fields"] == ["id"]
    assert stats["lengths"]["before"] == {
        "min": lengths[0],
        "mean": pytest.approx(sum(lengths) / 297),
        **{f"p{p}": lengths[math.ceil(297 * p / 100) - 1] for p in (50, 90, 95, 99)},
        "max": lengths[-1],
        "histogram": {str(length): lengths.count(length) for length in lengths},
    }


def test_the_manifest_records_the_options_as_resolved(output):
    manifest = json.loads((output / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["task"]) == (1, "sft")
    assert (manifest["recipe"]["max_length"], manifest["recipe"]["max_prompt_length"]) == (
        1024,
        512,
    )
    assert manifest["tokenizer"]["pad_is_eos_fallback"]
    assert AutoTokenizer.from_pretrained(output / "tokenizer").pad_token_id == 50256


def test_one_worker_and_retried_bundles_give_the_same_bytes(output, source, tmp_path):
    repeat = ["--runner=DirectRunner", "--direct_runner_bundle_repeat=1"]
    options = {"tokenizer": GPT2, "unit_size": 8000, "workers": 1, "beam_options": repeat}
    tokenloom.run(source, output=tmp_path, **options)
    ours, theirs = contents(tmp_path), contents(output)
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - {"manifest.json"}:
        assert ours[name] == theirs[name], name


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_datasets_opens_the_output_and_never_serves_an_earlier_one(format, tmp_path, gpt2):
    import datasets

    def open_rows():
        if format == "arrow":
            train = datasets.load_from_disk(tmp_path / "out")["train"]
        else:
            train = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "c")["train"]
        # This leaves a cache file, which for Arrow lands among the shards.
        return train.map(lambda row: row).to_list()

    for records in (sums(5), sums(5, start=10)):
        source = write_jsonl(tmp_path / "in.jsonl", records)
        tokenloom.run(source, tokenizer=GPT2, output=tmp_path / "out", format=format)
        assert open_rows() == expected_rows(gpt2, records)
    assert len(list(tmp_path.glob("out/train/cache-*.arrow"))) == (2 if format == "arrow" else 0)


def test_a_percentile_becomes_the_max_length(source, tmp_path, gpt2):
    result = tokenloom.run(source, tokenizer=GPT2, output=tmp_path, max_length="p50", workers=2)
    lengths = sorted(len(row["input_ids"]) for row in expected_rows(gpt2, GOOD))
    assert result.manifest["recipe"]["max_length"] == lengths[148]
    assert result.stats["truncated"] == sum(length > lengths[148] for length in lengths) > 0
    assert max(len(row["input_ids"]) for row in rows_by_glob(tmp_path)) == lengths[148]


def test_string_labels_are_numbered_in_sorted_order_over_the_whole_input(tmp_path):
    names = ["spam"] * 150 + ["ham"] * 150 + ["eggs"]
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "Hi.", "label": name} for name in names])
    options = {"tokenizer": BERT, "output": tmp_path / "out", "unit_size": 4000}
    assert tokenloom.run(source, **options).manifest["labels"] == {"eggs": 0, "ham": 1, "spam": 2}
    assert [row["labels"] for row in rows_by_glob(tmp_path / "out")] == [2] * 150 + [1] * 150 + [0]

    pinned = tokenloom.run(source, **options, label_names=["spam", "ham"])
    assert pinned.stats["labels"] == {"spam": 150, "ham": 150}
    assert pinned.stats["rejected"] == {"invalid_label": 1}
    assert any("another id" in warning for warning in pinned.warnings)


def test_a_template_that_prints_the_date_keeps_the_date_of_the_earlier_output(tmp_path):
    template = tmp_path / "dated.jinja"
    template.write_text(
        "{{ strftime_now('%Y') }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    options = {"tokenizer": SMOL, "output": tmp_path / "out", "chat_template": template}
    tokenloom.run(ROOT / "examples/sft.jsonl", **options, date="1999-01-01")
    assert not tokenloom.run(ROOT / "examples/sft.jsonl", **options).changed
    ids = rows_by_glob(tmp_path / "out")[0]["input_ids"]
    assert AutoTokenizer.from_pretrained(SMOL).decode(ids).startswith("1999<|im_start|>")


def test_a_run_needs_no_network_once_the_tokenizer_is_cached(output, source, tmp_path):
    offline = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"]).returncode:
        pytest.skip("no network namespace can be made here")
    line = ["run", source, "--tokenizer", GPT2, "--output", tmp_path, "--workers", "2"]
    subprocess.run([*offline, *COMMAND, *line], check=True, cwd=ROOT, timeout=120)
    assert rows_by_glob(tmp_path) == rows_by_glob(output)


def test_a_column_may_serve_one_file_among_others(tmp_path):
    faq = write_jsonl(tmp_path / "faq.jsonl", [{"Frage": "Wie?", "Antwort": "So."}])
    column = {"instruction": "Frage", "output": "Antwort"}
    turns = [{"role": "user", "content": "How?"}, {"role": "assistant", "content": "Thus."}]
    inputs = [faq, write_jsonl(tmp_path / "chats.jsonl", [{"messages": turns}] * 12)]
    result = tokenloom.run(inputs, tokenizer=GPT2, output=tmp_path / "out", column=column)
    assert (result.stats["records_kept"], result.stats["rejected"]) == (13, {})


def test_a_template_that_does_not_fit_or_goes_unused_is_warned_of(tmp_path):
    (tmp_path / "chat.jinja").write_text(AutoTokenizer.from_pretrained(SMOL).chat_template)
    options = {"output": tmp_path / "out", "chat_template": tmp_path / "chat.jinja"}
    chats, plain = ROOT / "examples/sft.jsonl", write_jsonl(tmp_path / "sums.jsonl", sums(3))
    assert tokenloom.run(chats, tokenizer=SMOL, **options).warnings == ()
    does_not_stop, does_not_fit = tokenloom.run(chats, tokenizer=GPT2, **options).warnings
    assert "will not stop" in does_not_stop and "<|im_end|>, <|im_start|>" in does_not_fit
    assert "was not used" in tokenloom.run(plain, tokenizer=SMOL, **options).warnings[0]


@pytest.mark.parametrize("normalized", [True, False])
def test_an_eos_that_the_tokenizer_splits_is_warned_of(tmp_path, in_this_process, normalized):
    folder = save(tmp_path / "model", sentencepiece("legacy"), "mistral", normalized=normalized)
    chats = write_jsonl(tmp_path / "qa.jsonl", [{"question": "Name a fruit.", "answer": "Plum."}])
    warnings = tokenloom.run(chats, tokenizer=folder, output=tmp_path / "out").warnings
    (row,) = rows_by_manifest(tmp_path / "out")
    stops = AutoTokenizer.from_pretrained(folder).eos_token_id in row["labels"]
    assert (stops, "will not learn to stop" in "".join(warnings)) == (not normalized, normalized)


def test_a_test_file_beside_the_training_file_is_warned_of(tmp_path):
    for name in ("train-00000", "test-00000", "latest"):
        write_jsonl(tmp_path / f"in/{name}.jsonl", sums(2))
    (warning,) = tokenloom.run(tmp_path / "in", tokenizer=GPT2, output=tmp_path / "out").warnings
    assert warning.startswith("test-00000.jsonl went into the same rows")


def test_every_path_of_a_recipe_may_begin_with_a_tilde(tmp_path, monkeypatch):
    home = tmp_path / "home"
    write_jsonl(home / "in.jsonl", [{"question": "Why?", "answer": "So."}])
    write_jsonl(home / "eval.jsonl", [{"question": "What is the airspeed of a swallow?"}])
    shutil.copytree(ROOT / "tests/fixtures/format-1/parquet/tokenizer", home / "model")
    (home / "t.jinja").write_text(
        "{% for m in messages %}{{ m.role }} : {{ m.content }} </s> {% endfor %}"
        "{% if add_generation_prompt %}assistant : {% endif %}"
    )
    (home / "r.yaml").write_text(
        "{inputs: ~/in.jsonl, tokenizer: ~/model, output: ~/out, chat_template: ~/t.jinja,"
        " decontaminate: ~/eval.jsonl}"
    )
    monkeypatch.setenv("HOME", str(home))
    assert tokenloom.run(recipe="~/r.yaml").stats["templated"] == 1
    assert (home / "out/tokenizer/chat_template.jinja").read_text() == (
        home / "t.jinja"
    ).read_text()


def test_the_names_of_a_class_label_are_kept_with_their_ids(tmp_path):
    import datasets

    def save(name, classes, labels):
        features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=classes)}
        columns = {"text": ["Hi."] * len(labels), "label": labels}
        datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(tmp_path / name)
        return tmp_path / name

    (tmp_path / "more.csv").write_text("text,label\nYo.,ham\n")
    inputs = [save("a.parquet", ["spam", "ham", "eggs"], [1, 0, -1]), tmp_path / "more.csv"]
    options = {"tokenizer": BERT, "output": tmp_path / "out", "max_reject_rate": 0.5}
    result = tokenloom.run(inputs, **options)
    assert result.manifest["labels"] == {"spam": 0, "ham": 1, "eggs": 2}
    assert [row["labels"] for row in rows_by_glob(tmp_path / "out")] == [1, 0, 1]
    assert result.stats["rejected"] == {"invalid_label": 1}
    with pytest.raises(tokenloom.TokenloomError, match=r'"spam" in .*a\.parquet, but "ham"'):
        tokenloom.run([*inputs, save("b.parquet", ["ham", "spam"], [0])], **options)
