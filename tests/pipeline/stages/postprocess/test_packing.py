import json
from collections import Counter

import datasets
import pytest

from tests.models import BERT, T5
from tests.pipeline.running import sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import chat, rows, trained
from tokenloom.transforms.core.errors import TokenloomError, UsageError

EOS = 50256


def examples_in(packed_rows):
    for row in packed_rows:
        assert sum(row["seq_lengths"]) == sum(row["attention_mask"])
        start = 0
        for length in row["seq_lengths"]:
            yield tuple(
                tuple(row[name][start : start + length]) for name in ("input_ids", "labels")
            )
            start += length


@pytest.mark.parametrize("name", ["alpaca_en_demo.json", "gsm8k_train.jsonl"])
def test_packing_loses_no_token_and_is_as_tight_as_trl(run, data, name):
    from trl import pack_dataset

    plain = rows(run(data / name, max_length=2048))
    result = run(data / name, max_length=2048, pack=True)
    packed = rows(result)
    assert result.units_reused == result.units
    assert Counter(examples_in(packed)) == Counter(
        (tuple(row["input_ids"]), tuple(row["labels"])) for row in plain
    )
    lengths = [len(row["input_ids"]) for row in packed]
    assert max(lengths) <= 2048
    assert result.stats["packing_fill"] == sum(lengths) / (2048 * len(packed)) >= 0.98
    ids = datasets.Dataset.from_dict({"input_ids": [row["input_ids"] for row in plain]})
    at_once = pack_dataset(ids, 2048, strategy="bfd", map_kwargs={"batch_size": len(ids)})
    assert result.stats["rows_written"] == len(packed) <= len(at_once)


def test_a_packed_document_is_not_predicted_from_the_one_before(run, tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": " one two"}, {"text": " three"}])
    result = run(file, pack=True, pad_to_max_length=True, provenance=True, max_length=7)
    assert rows(result) == [
        {
            "input_ids": [530, 734, EOS, 1115, EOS, EOS, EOS],
            "attention_mask": [1, 1, 1, 1, 1, 0, 0],
            "labels": [-100, 734, EOS, -100, EOS, -100, -100],
            "seq_lengths": [3, 2],
            "source": [str(file)] * 2,
            "file": [str(file)] * 2,
            "line": [1, 2],
        }
    ]
    assert result.stats["trained_tokens"] == trained(rows(result))


def test_a_pair_is_padded_by_position_with_its_prompt_on_the_left(run, tmp_path):
    pair = {"prompt": "Count:", "chosen": " one two", "rejected": " three"}
    result = run(write_jsonl(tmp_path / "a.jsonl", [pair]), pad_to_max_length=True, max_length=6)
    assert rows(result) == [
        {
            "prompt_input_ids": [EOS, EOS, EOS, EOS, 12332, 25],
            "prompt_attention_mask": [0, 0, 0, 0, 1, 1],
            "chosen_input_ids": [12332, 25, 530, 734, EOS, EOS],
            "chosen_attention_mask": [1, 1, 1, 1, 1, 0],
            "chosen_labels": [-100, -100, 530, 734, EOS, -100],
            "rejected_input_ids": [12332, 25, 1115, EOS, EOS, EOS],
            "rejected_attention_mask": [1, 1, 1, 1, 0, 0],
            "rejected_labels": [-100, -100, 1115, EOS, -100, -100],
        }
    ]


def test_padded_texts_to_classify_are_what_the_tokenizer_gives(run, tmp_path):
    from transformers import AutoTokenizer

    records = [{"text": "A cat.", "text_pair": "A dog." * n, "label": n} for n in (1, 2)]
    options = {"tokenizer": BERT, "pad_to_max_length": True, "max_length": 16, "format": "arrow"}
    result = run(write_jsonl(tmp_path / "a.jsonl", records), **options)
    encode = AutoTokenizer.from_pretrained(BERT)
    assert datasets.load_from_disk(result.output)["train"].to_list() == [
        {**encode(r["text"], r["text_pair"], padding="max_length", max_length=16), "labels": n}
        for n, r in enumerate(records, start=1)
    ]


def test_a_prompt_is_on_one_side_whatever_its_layout_answer_or_later_turns(run, tmp_path):
    records = []
    for question in (f"What is {n}?" for n in range(100)):
        longer = chat(question, "Hm.")["messages"] + chat("Sure?", "Yes.")["messages"]
        records += [
            {"prompt": f"{question}\n", "completion": "A number."},
            {"instruction": question, "output": "Who knows."},
            chat(question, "No idea.", system="Be brief."),
            {"messages": longer},
        ]
    file = write_jsonl(tmp_path / "a.jsonl", records)
    result = run(file, validation_fraction=0.25, provenance=True, mix_total=1000, mix_by="rows")
    loaded = datasets.load_dataset(result.output, cache_dir=tmp_path / "cache")
    held_out = Counter((line - 1) // 4 for line in loaded["validation"]["line"])
    assert set(held_out.values()) == {4} and 12 < len(held_out) < 38
    assert {(line - 1) // 4 for line in loaded["train"]["line"]} == {*range(100)} - {*held_out}
    assert len(loaded["train"]) == 1000


def test_an_empty_split_is_absent_and_the_output_still_loads(run, tmp_path):
    result = run(write_jsonl(tmp_path / "a.jsonl", sums(3)), validation_fraction=1e-6)
    assert datasets.load_dataset(result.output, cache_dir=tmp_path / "cache").num_rows == {
        "train": 3
    }
    assert "No prompt fell to validation, so there is no such split." in result.notes


def test_carried_fields_follow_their_records_and_keep_a_type_that_all_agree_on(run, tmp_path):
    extras = [
        {"id": 1, "score": 1, "tag": "007", "meta": {"by": "Al"}, "line": "x", "ok": True},
        {"id": 2, "completion": ""},
        {"id": 2**60, "score": 0.5, "tag": [1, "é"], "meta": {}, "ok": False},
        {"id": 4, "tag": 7},
    ]
    records = [json.dumps(record | extra) for record, extra in zip(sums(4), extras, strict=True)]
    file = tmp_path / "a.jsonl"
    file.write_text("{}\n{}\n{}{}\n".format(*records))
    options = {"provenance": True, "max_reject_rate": 1, "unit_size": 150}
    result = run(file, carry=["id", "score", "tag", "meta.by", "line", "ok"], **options)
    assert result.units > 1
    names = ("line", "id", "score", "tag", "meta.by", "carried_line", "ok")
    assert [tuple(row[name] for name in names) for row in rows(result)] == [
        (1, 1, 1.0, "007", "Al", "x", True),
        (3, 2**60, 0.5, '[1,"é"]', None, None, False),
        (3, 4, None, "7", None, None, None),
    ]
    assert result.stats["unused_fields"] == ["meta"]
    with pytest.raises(TokenloomError, match=r'"scor" to carry\. Did you mean score\?'):
        run(file, carry="scor", **options)


def test_a_profile_shapes_the_rows_last(run, tmp_path):
    pair = {"prompt": "Count:", "chosen": " one two", "rejected": " three"}
    [row] = rows(run(write_jsonl(tmp_path / "a.jsonl", [pair]), profile="trl", provenance=True))
    assert (row["rejected_ids"], row["prompt_length"]) == ([12332, 25, 1115, EOS], 2)
    assert row["line"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"tokenizer": T5, "task": "seq2seq", "pack": True},
            "--pack is for the tasks sft and text",
        ),
        ({"shares": [{"weight": 1}, {}]}, "source 1: give it a weight or a budget"),
        ({"shares": [{"weight": 0}, {"budget": 0}]}, "the mix would be empty"),
        ({"shares": [{"weight": 1}, {"budget": 9}], "mix_total": 5}, "add up to 9"),
        ({"shares": [{"budget": 9}], "mix_total": 50}, "No source has a weight"),
        ({"profile": "llama-factory"}, "--profile llama-factory"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(run, tmp_path, engine, options, message):
    file = write_jsonl(tmp_path / "a.jsonl", sums(3))
    sources = {n: {"inputs": file, **share} for n, share in enumerate(options.get("shares", [{}]))}
    with pytest.raises(UsageError, match=message):
        run(sources=sources, **{name: options[name] for name in options if name != "shares"})
    assert not engine.titles
