from collections import Counter

import datasets
import pytest

from tests.models import BERT, T5
from tests.pipeline.running import sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import rows, trained
from tokenloom.transforms.core.errors import UsageError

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
        ({"pack": True, "pad_to_multiple": 8}, "is for --profile megatron"),
        (
            {"pack": True, "profile": "megatron", "pad_to_multiple": 8, "max_length": 100},
            "such as --max-length 96",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(run, tmp_path, engine, options, message):
    file = write_jsonl(tmp_path / "a.jsonl", sums(3))
    sources = {n: {"inputs": file, **share} for n, share in enumerate(options.get("shares", [{}]))}
    with pytest.raises(UsageError, match=message):
        run(sources=sources, **{name: options[name] for name in options if name != "shares"})
    assert not engine.titles
