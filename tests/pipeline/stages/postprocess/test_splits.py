from collections import Counter

import datasets
import pytest

from tests.pipeline.running import expected_rows, sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import chat, notices, rejects, rows
from tokenloom.transforms.core.errors import UsageError


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_splits_share_label_ids_and_a_max_length_and_datasets_sees_them(
    run, tmp_path, gpt2, format
):
    records = {
        "train": [{"text": "A cat.", "label": "cat"}, {"text": "A pig.", "label": "pig"}],
        "test": [{"text": "A pig!" * 9, "label": "pig"}, {"text": "An ant.", "label": "ant"}],
    }
    files = {name: write_jsonl(tmp_path / f"{name}.jsonl", it) for name, it in records.items()}
    result = run(files["train"], splits={"test": files["test"]}, max_length="p100", format=format)
    if format == "arrow":
        loaded = datasets.load_from_disk(result.output)
    else:
        loaded = datasets.load_dataset(result.output, cache_dir=tmp_path / "cache")
    ids = {"ant": 0, "cat": 1, "pig": 2}
    assert {name: split.to_list() for name, split in loaded.items()} == {
        name: [{**gpt2(it["text"]), "labels": ids[it["label"]]} for it in split]
        for name, split in records.items()
    }
    assert result.manifest["recipe"]["max_length"] == 27
    assert result.stats["shared_prompts"] == {} and not notices(result, "shared_prompts")


def test_the_steps_for_training_data_leave_another_split_whole_and_in_order(run, tmp_path, gpt2):
    tests = [*sums(30, start=190), *sums(30, start=190)]
    train = write_jsonl(tmp_path / "train.jsonl", sums(200))
    test = write_jsonl(tmp_path / "test.jsonl", tests)
    result = run(
        sources={"sums": {"inputs": train, "budget": 150}},
        splits={"test": test},
        decontaminate=test,
        mix_by="rows",
        limit=40,
        validation_fraction=0.1,
        unit_size=2000,
        **dict.fromkeys(("dedup", "shuffle", "provenance"), True),
    )
    written = rows(result, "test")
    assert [{name: row[name] for name in list(row)[:3]} for row in written] == expected_rows(
        gpt2, tests
    )
    assert [row["line"] for row in written] == list(range(1, 61))
    assert list(result.stats["splits"]) == ["train", "validation", "test"]
    assert result.stats["splits"]["train"] == 40
    assert {reject["file"] for reject in rejects(result)} == {str(train)}
    assert result.stats["rejected"]["contaminated"] == 10
    # Decontaminating has removed the ten prompts that the files share.
    assert result.stats["shared_prompts"] == {}


def test_distinct_prompts_that_splits_share_are_counted_and_warned_of(run, tmp_path):
    other_answer = {"prompt": "7 + 7 = ", "completion": "No idea."}
    records = {
        "train": sums(100),
        "validation": [*sums(3, start=200), other_answer, *sums(2, start=7), *sums(2, start=7)],
        "test": sums(5, start=202),
    }
    files = {name: write_jsonl(tmp_path / f"{name}.jsonl", it) for name, it in records.items()}
    result = run(splits=files, unit_size=1000)
    assert result.stats["splits"] == {"train": 100, "validation": 8, "test": 5}
    assert result.stats["shared_prompts"] == {"validation": {"train": 2}, "test": {"validation": 1}}
    (level, message), _ = notices(result, "shared_prompts")
    assert level == "warning" and message.startswith(
        f"The splits train and validation share 2 prompts, as in {files['train']}, line 8 and "
        f"{files['validation']}, line 4."
    )


def test_a_prompt_that_is_held_out_is_shared_by_validation_and_not_by_train(run, tmp_path):
    file, copy = (write_jsonl(tmp_path / name, sums(40)) for name in ("a.jsonl", "b.jsonl"))
    result = run(file, splits={"test": copy}, validation_fraction=0.3)
    sizes = result.stats["splits"]
    assert sizes["test"] == sizes["train"] + sizes["validation"] == 40
    assert result.stats["shared_prompts"] == {
        "test": {"train": sizes["train"], "validation": sizes["validation"]}
    }


def test_a_split_that_gets_no_row_is_warned_of(run, tmp_path):
    train = write_jsonl(tmp_path / "train.jsonl", sums(30))
    test = write_jsonl(tmp_path / "test.jsonl", [{"prompt": "1 + 1 =", "completion": ""}])
    result = run(train, splits={"test": test})
    [(level, message)] = notices(result, "empty_split")
    assert (level, result.stats["splits"]) == ("warning", {"train": 30})
    assert "the split test" in message


def test_a_validation_fraction_beside_a_validation_split_is_refused(run, tmp_path, engine):
    file, copy = (write_jsonl(tmp_path / name, sums(3)) for name in ("a.jsonl", "b.jsonl"))
    with pytest.raises(UsageError, match="has a validation split already"):
        run(file, splits={"validation": copy}, validation_fraction=0.1)
    assert not engine.titles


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
