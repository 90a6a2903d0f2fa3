"""The column loss_weights, from the records to the shards, the preview and the report."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import SMOL
from tests.pipeline.running import write_jsonl
from tests.templates import FOLDER
from tests.training import stored, tokenizer_of, turns
from tokenloom import UsageError
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.verify.checking import verify
from tokenloom.transforms.storage import Storage

QWEN = {"tokenizer": SMOL, "chat_template": FOLDER / "qwen3.jinja", "encoder": "reference"}


def chat(number, **marks):
    request, answer = turns(f"Fruit {number}?" + " Be brief." * (number % 3), f"Plum {number}.")
    return {"messages": [request, answer | marks]}


def problems(folder):
    return [it.code for it in verify(Output.open(folder, Storage())).problems]


def codes(result):
    return {notice["code"] for notice in result.stats["notices"]}


@pytest.fixture
def source(tmp_path):
    """Several units, of which the one with record 17 alone has a weight."""
    records = [chat(n, weight=0.25) if n == 17 else chat(n) for n in range(40)]
    return write_jsonl(tmp_path / "chats.jsonl", records)


def run(source, **options):
    options = {"tokenizer": SMOL, "encoder": "reference", "unit_size": 1024} | options
    return tokenloom.run(source, output=source.parent / "out", **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True, "format": "arrow", "profile": "trl"},
        {"pack": True, "pad_to_max_length": True, "max_length": 150, "shuffle": True},
    ],
)
def test_one_weighted_record_gives_every_shard_the_column(source, options):
    result, folder = run(source, **options), source.parent / "out"
    assert (result.units > 2, result.stats["weighted"], problems(folder)) == (True, 1, [])
    assert "loss_weights" in codes(result)
    by_weight = {}
    for row in stored(folder):
        for label, weight in zip(row["labels"], row["loss_weights"], strict=True):
            by_weight.setdefault(weight, []).append(label)
    assert sorted(by_weight) == [0, 0.25, 1]
    assert (set(by_weight[0]), -100 in by_weight[1]) == ({-100}, False)
    assert tokenizer_of(SMOL).decode(by_weight[0.25]) == "Plum 17.<|im_end|>"


def test_the_column_comes_and_goes_with_the_record_that_needs_it(source):
    folder, records = source.parent / "out", [chat(n) for n in range(40)]
    weighted = source.read_text()
    write_jsonl(source, records)
    run(source)
    plain = stored(folder)
    source.write_text(weighted)
    assert run(source).units_reused > 0
    assert [row["input_ids"] for row in stored(folder)] == [row["input_ids"] for row in plain]
    assert not run(source).changed
    write_jsonl(source, records)
    assert run(source).units_reused > 0
    assert stored(folder) == plain
    assert "loss_weights" not in plain[0]


def test_a_source_has_its_own_weight(source):
    notes = write_jsonl(source.parent / "notes.jsonl", [{"text": "Plums are purple."}])
    sources = {
        "chats": {"inputs": source},
        "notes": {"inputs": notes, "task": "text", "loss_weight": 3},
    }
    options = {"tokenizer": SMOL, "encoder": "reference", "loss_weight": ["answer=2"]}
    tokenloom.run(sources=sources, output=source.parent / "out", **options)
    *chats, document = (set(row["loss_weights"]) for row in stored(source.parent / "out"))
    assert (chats, document) == ([{0, 0.5 if n == 17 else 2} for n in range(40)], {6})


def test_the_kinds_add_up_when_rows_are_repeated_and_packed(source):
    sources = {
        "all": {"inputs": source, "train_on": "all"},
        "twice": {"inputs": source, "repeat": 2},
    }
    result = tokenloom.run(
        sources=sources, output=source.parent / "out", pack=True, max_length=200, **QWEN
    )
    labels = [it for row in stored(source.parent / "out") for it in row["labels"] if it != -100]
    assert sum(result.stats["trained_by_kind"].values()) == len(labels)
    assert list(result.stats["trained_by_kind"]) == ["answer", "empty_reasoning", "other"]


def test_a_profile_with_no_place_for_weights_refuses_and_takes_masks(source):
    profile = {"profile": "llama-factory", "format": "arrow"}
    for options in {}, {"loss_weight": {"answer": 2}}:
        with pytest.raises(UsageError, match="no place for the column loss_weights"):
            run(source, **profile | options)
    write_jsonl(source, [chat(0)])
    assert (
        run(source, **QWEN | profile, loss_weight={"empty_reasoning": 0}).stats["rows_written"] == 1
    )


@pytest.mark.parametrize(
    "given", ["answer=-1", "1e31", "0", "answer=nan", "answer=inf", "answer", "thought=1"]
)
def test_a_bad_weight_is_refused(source, given):
    with pytest.raises(UsageError, match="--loss-weight"):
        run(source, loss_weight=[given])


@pytest.mark.parametrize("value", [0.0, -1.0, float("nan")])
def test_verify_finds_a_weight_that_does_not_fit_its_label(source, value):
    run(source, loss_weight=2, unit_size=1 << 20)
    (path,) = (source.parent / "out" / "data").iterdir()
    table = pq.read_table(path)
    weights = table["loss_weights"].to_pylist()
    weights[3][-2] = value
    column = pa.array(weights, pa.list_(pa.float32()))
    pq.write_table(table.set_column(3, "loss_weights", column), path)
    assert problems(source.parent / "out") == ["wrong_checksum", "wrong_weight"]


def test_empty_reasoning_gets_a_note_whose_option_masks_it(source):
    before = run(source, **QWEN)
    (message,) = (
        it["message"] for it in before.stats["notices"] if it["code"] == "empty_reasoning"
    )
    option = message.partition("--loss-weight ")[2].partition(",")[0]
    after = run(source, **QWEN, loss_weight=[option, "tool_calls=2"])
    assert codes(after) - codes(before) == {"loss_weight_unused"}
    assert "empty_reasoning" not in codes(after)
    counts = before.stats["trained_by_kind"]
    assert sum(counts.values()) == before.stats["trained_tokens"]
    assert after.stats["trained_by_kind"] | after.stats["masked_by_kind"] == counts
    labels = [it for it in stored(source.parent / "out")[0]["labels"] if it != -100]
    assert tokenizer_of(SMOL).decode(labels) == "Plum 0.<|im_end|>"
    report = (source.parent / "out" / "report.html").read_text()
    assert f"{counts['empty_reasoning']} empty_reasoning" in report
    assert "holds no kinds of tokens" in tokenloom.preview(source.parent / "out").notes[0]


def test_a_preview_shows_each_tokens_message_kind_and_weight(tmp_path):
    source = write_jsonl(tmp_path / "chat.jsonl", [chat(0, reasoning_content="Hm.", weight=0.1)])
    preview = tokenloom.preview(source, **QWEN, loss_weight={"reasoning": 0})
    texts = {}
    for token in json.loads(json.dumps(preview.rows))[0]["parts"]["input"]:
        key = token["kind"], token["loss_kind"], token["message"], token["weight"]
        texts[key] = texts.get(key, "") + token["text"]
    assert texts.pop(("masked", "reasoning", 1, 0)) == "<think>\nHm.\n</think>\n\n"
    assert texts.pop(("trained", "answer", 1, 0.1)) == "Plum 0.<|im_end|>"
    assert list(texts) == [("masked", None, None, 0)]
    assert "⁅reasoning *0⁆" in repr(preview)
    assert "⁅answer *0.1⁆⟦" in repr(preview)
