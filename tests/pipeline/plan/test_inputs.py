"""Which files a run reads for which split. `datasets` is the reference for a dataset on the Hub."""

import json
import os
import time

import datasets
import pytest

import tokenloom
from tests.corpus import write_files
from tests.models import GPT2
from tests.transforms.storage.hub import DATASET, Hub
from tokenloom.pipeline.options.recipe import Recipe, Source
from tokenloom.pipeline.plan.evaluation import EvaluationSet
from tokenloom.pipeline.plan.inputs import class_names, list_recipe_inputs
from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.readers import Limits
from tokenloom.transforms.storage import Storage

RECORD = b'{"text": "Plum."}\n'
CARD = """---
license: mit
configs:
- config_name: short
  default: true
  data_files:
  - {split: test, path: ./short/held.jsonl}
  - {split: train, path: [short/z.jsonl, "short/part-*"]}
- {config_name: deep, data_files: "deep/**/*.jsonl"}
- {config_name: listed, data_files: [short/z.jsonl, deep/a.jsonl]}
- {config_name: folder, data_dir: own}
---
# Chats
"""
CARD_FILES = [
    *("short/held.jsonl", "short/z.jsonl", "short/part-1.jsonl", "short/part-2.jsonl"),
    *("deep/a.jsonl", "deep/b/c.jsonl", "own/train.jsonl", "own/dev.jsonl"),
]


def repository(names, card="# Chats"):
    return {"README.md": card.encode(), **dict.fromkeys(names, RECORD)}


def splits_of(root, storage=None, **options):
    """Pairs of a split and a path, in input order."""
    files = list_recipe_inputs(Recipe(**options), storage or Storage()).files
    assert [input.position for input in files] == list(range(len(files)))
    return [(input.split, input.file.url.removeprefix(f"{root}/")) for input in files]


def from_hub(files, **options):
    with Hub(files) as hub:
        return splits_of(DATASET, hub.storage, **{"inputs": (DATASET,), **options})


def as_datasets_chooses(folder, files, subset=None):
    for name, data in files.items():
        Storage().write(f"{folder}/repo/{name}", data)
    builder = datasets.load_dataset_builder(f"{folder}/repo", subset, cache_dir=f"{folder}/cache")
    chosen = {str(split): paths for split, paths in builder.config.data_files.items()}
    return [
        (split, os.path.relpath(path, folder / "repo"))
        for split in sorted(chosen, key=lambda it: (it != "train", it != "validation", it))
        for path in chosen[split]
    ]


@pytest.mark.parametrize("subset", [None, "deep", "listed", "folder"])
def test_a_card_names_the_files_and_splits(tmp_path, subset):
    files = repository(CARD_FILES, CARD)
    assert from_hub(files, subset=subset) == as_datasets_chooses(tmp_path, files, subset)


@pytest.mark.parametrize(
    "names",
    [
        ["a.jsonl", "b/c.json", "notes.txt", "config.json", ".x/d.jsonl", "__pycache__/e.jsonl"],
        ["train.jsonl", "my-test.jsonl", "val_1.jsonl", "contest.jsonl", "train.py"],
        ["training/a.jsonl", "x/dev-2/b.jsonl", "test.jsonl", "retest/c.jsonl"],
        ["data/train-00000-of-00001-ab.jsonl", "data/hard_1-00000-of-00001.jsonl", "test.jsonl"],
    ],
)
def test_without_a_card_the_names_of_the_files_decide(tmp_path, names):
    assert from_hub(repository(names)) == as_datasets_chooses(tmp_path, repository(names))


def test_files_that_no_split_takes_are_reported():
    with Hub(repository(["train.jsonl", "more.jsonl"])) as hub:
        skipped = list_recipe_inputs(Recipe(inputs=(DATASET,)), hub.storage).skipped
    assert skipped == [f"{DATASET}/README.md", f"{DATASET}/more.jsonl"]


def test_split_takes_one_split_of_a_dataset_and_wins_over_its_names():
    files = repository(["train.jsonl", "test.jsonl", "dev.jsonl"])
    assert from_hub(files, inputs=(), splits={"train": (DATASET,), "test": (DATASET,)}) == [
        ("train", "train.jsonl"),
        ("test", "test.jsonl"),
    ]
    assert from_hub(files, splits={"test": (f"{DATASET}/dev.jsonl",)}) == [
        ("train", "train.jsonl"),
        ("test", "test.jsonl"),
        ("test", "dev.jsonl"),
    ]


def test_the_only_split_of_a_dataset_is_for_training():
    assert from_hub(repository(["test.jsonl"])) == [("train", "test.jsonl")]


SHARDS = [f"data/{split}-0000{n}-of-00002.jsonl" for split in ("test_a", "train_a") for n in (0, 1)]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (repository(CARD_FILES, CARD), {"subset": "x"}, 'no subset "x".*short, deep, listed'),
        (repository(CARD_FILES, CARD.replace("true", "false")), {}, "no default subset"),
        (repository(CARD_FILES[1:], CARD), {}, "held.jsonl. for the split test, and no file"),
        (repository(CARD_FILES, CARD.replace("test", "../x")), {}, "README.md cannot be read"),
        (repository(CARD_FILES, "---\nconfigs: [\n---\n"), {}, "README.md cannot be read"),
        (repository(["chats.py", "all.zip"]), {}, "no data file.*refs/convert/parquet"),
        (repository(SHARDS), {}, "--from-split train_a"),
        (repository(SHARDS), {"inputs": (f"{DATASET}@v9",)}, "no dataset .*@v9"),
        (repository(SHARDS), {"inputs": (f"{DATASET}/data",), "subset": "x"}, "whole dataset"),
    ],
)
def test_a_dataset_that_cannot_be_read_as_named_says_why(files, options, message):
    with pytest.raises(TokenloomError, match=message):
        from_hub(files, **options)


def test_a_run_at_a_later_commit_fetches_only_what_changed(tmp_path):
    with Hub({"a.jsonl": RECORD, "b.jsonl": b'{"text": "Fig."}\n'}) as hub:
        options = {"tokenizer": GPT2, "output": tmp_path, "storage_options": hub.options}
        tokenloom.run(DATASET, **options)
        hub.commit({"b.jsonl": b'{"text": "Pear."}\n{"text": "Lime."}\n', "README.md": b"#"})
        hub.requests.clear()
        result = tokenloom.run(DATASET, **options)
    assert (result.units, result.units_reused) == (2, 1)
    fetched = [path.partition("/resolve/")[2] for _, path in hub.requests if "/resolve/" in path]
    assert {path.partition("/")[0] for path in fetched} == {hub.head}
    # Each file's start is sampled.
    assert fetched.count(f"{hub.head}/a.jsonl") == 1 < fetched.count(f"{hub.head}/b.jsonl")


def test_a_file_of_another_split_is_not_trained_on(tmp_path):
    write_files(tmp_path / "in", dict.fromkeys(["a.jsonl", "b.jsonl", "c.jsonl"], RECORD))
    (tmp_path / "link.jsonl").symlink_to("in/c.jsonl")
    splits = {"test": (f"{tmp_path}/in/a.jsonl",), "extra": (f"{tmp_path}/link.jsonl",)}
    expected = [("train", "in/b.jsonl"), ("extra", "link.jsonl"), ("test", "in/a.jsonl")]
    inputs = (f"{tmp_path}/in",)
    assert splits_of(tmp_path, inputs=inputs, splits=splits) == expected
    assert splits_of(tmp_path, sources={"all": Source(inputs)}, splits=splits) == expected
    with pytest.raises(UsageError, match=r"a\.jsonl is in the split test, which leaves the run no"):
        splits_of(tmp_path, inputs=splits["test"], splits=splits)


def labelled(names, column="label"):
    features = datasets.Features(text=datasets.Value("string"))
    features[column] = datasets.ClassLabel(names=names)
    return datasets.Dataset.from_dict({"text": ["a", "b"], column: [1, 0]}, features)


def test_a_saved_dataset_dict_brings_its_splits(tmp_path):
    rows = labelled(["ham", "spam"])
    datasets.DatasetDict(test=rows, train=rows).save_to_disk(tmp_path / "saved")
    assert splits_of(tmp_path / "saved", inputs=(f"{tmp_path}/saved",)) == [
        (split, f"{split}/data-00000-of-00001.arrow") for split in ("train", "test")
    ]
    with pytest.raises(TokenloomError, match="splits test, train, which would be mixed"):
        splits_of(tmp_path, inputs=(str(tmp_path),))


def names_in(folder, **options):
    inputs = list_recipe_inputs(Recipe(inputs=(str(folder),), **options), Storage()).files
    return class_names(inputs, Storage(), Limits())


def test_class_names_keep_the_order_of_their_ids(tmp_path):
    labelled(["spam", "ham"]).to_parquet(tmp_path / "a.parquet")
    labelled(["spam", "ham"], "Label").save_to_disk(tmp_path / "saved")
    labelled(["low", "high"], "urgency").to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c").write_text(json.dumps({"text": "a", "label": 0}))
    assert names_in(tmp_path) == names_in(tmp_path / "saved") == ("spam", "ham")
    assert names_in(tmp_path, column={Role.LABEL: "urgency"}) == ("low", "high")
    assert names_in(tmp_path, set={"label": "{{ 1 - label }}"}) == ()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (["ham", "spam"], 'label 0 is "spam" in .*a.parquet, but "ham" in .*b.parquet'),
        (["spam", "ham", "eggs"], 'label 2 is no class in .*a.parquet, but "eggs"'),
    ],
)
def test_files_that_number_their_classes_differently_are_refused(tmp_path, other, message):
    labelled(["spam", "ham"]).to_parquet(tmp_path / "a.parquet")
    labelled(other).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(TokenloomError, match=message):
        names_in(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        repository(CARD_FILES, CARD)
        | {".huggingface.yaml": b"configs: [{config_name: default, data_files: deep/a.jsonl}]"},
        repository(CARD_FILES, CARD) | {".huggingface.yaml": b"license: mit"},
        repository(["metadata.jsonl", "data.csv"]),
        repository(["a/metadata.csv", "b/metadata.csv", "data.txt"]),
    ],
)
def test_a_yaml_file_and_metadata_count_as_they_do_for_datasets(tmp_path, files):
    assert from_hub(files) == as_datasets_chooses(tmp_path, files)


SHARDS = {
    name: f"data/{name}-00000-of-00001.jsonl" for name in ("train_gen", "train_sft", "test_sft")
}


def test_each_hint_for_a_dataset_with_no_train_split_leads_to_its_files():
    files, chosen = repository(SHARDS.values()), [("train", SHARDS["train_sft"])]
    with pytest.raises(UsageError, match=r"--from-split train_sft$"):
        from_hub(files)
    assert from_hub(files, from_split="train_sft") == chosen
    with pytest.raises(UsageError, match=r"source chat.*split: train_sft$"):
        from_hub(files, inputs=(), sources={"chat": Source((DATASET,))})
    sources = {"chat": Source((DATASET,), split="train_sft")}
    assert from_hub(files, inputs=(), sources=sources) == chosen
    with pytest.raises(UsageError, match=f"--split test_sft={DATASET}$"):
        from_hub(files, from_split="train_sft", splits={"test": (DATASET,)})
    found = from_hub(files, from_split="train_sft", splits={"test_sft": (DATASET,)})
    assert found == [*chosen, ("test_sft", SHARDS["test_sft"])]


def test_sources_of_a_recipe_name_their_own_subset_and_split(tmp_path):
    with Hub(repository(CARD_FILES, CARD)) as hub:
        sources = {
            "held": {"inputs": DATASET, "split": "test"},
            "own": {"inputs": DATASET, "subset": "folder", "split": "train"},
            "deep": {"inputs": DATASET, "subset": "deep"},
        }
        options = {"tokenizer": GPT2, "output": tmp_path, "storage_options": hub.options}
        stats = tokenloom.run([], sources=sources, **options).stats
    kept = {name: source["records_kept"] for name, source in stats["sources"].items()}
    assert (kept, stats["splits"]) == ({"held": 1, "own": 1, "deep": 2}, {"train": 4})


@pytest.mark.parametrize(
    ("names", "glob"),
    [
        (("train/0000", "train/0001", "test/0000"), ""),
        (("train/0000", "train/0001", "test/0000"), "*/*.jsonl"),
        (("train/0000", "train/dev_tools/0", "test/train"), ""),
        (("Train/0", "Train/1", "Test/0"), ""),
        (("split=train/0", "split=train/1", "split=test/0"), ""),
    ],
)
def test_a_folder_with_test_rows_is_warned_of_and_the_remedy_leaves_them_out(tmp_path, names, glob):
    for name in names:
        Storage().write(f"{tmp_path}/in/{name}.jsonl", RECORD)
    options = {"inputs": tmp_path / "in" / glob, "tokenizer": GPT2, "output": tmp_path / "out"}
    (message,) = tokenloom.run(**options).warnings
    assert message.startswith(f"{names[2]}.jsonl went into") and "--from-split train" in message
    result = tokenloom.run(from_split="train", **options)
    assert (result.warnings, result.stats["splits"]) == ((), {"train": 2})


def test_a_test_folder_beside_files_of_no_split_is_warned_of(tmp_path):
    for name in ("data", "test/0", "unit_test_writing"):
        Storage().write(f"{tmp_path}/in/{name}.jsonl", RECORD)
    options = {"tokenizer": GPT2, "output": tmp_path / "out"}
    (message,) = tokenloom.run(tmp_path / "in", **options).warnings
    assert message.startswith("test/0.jsonl went into") and "only the other files" in message
    with pytest.raises(UsageError, match="has no splits"):
        tokenloom.run(tmp_path / "in/test/0.jsonl", from_split="train", **options)


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        (repository(CARD_FILES, CARD), "", ["short/held.jsonl", "own/dev.jsonl"]),
        (repository(CARD_FILES, CARD), "/own", ["own/dev.jsonl"]),
        (repository(CARD_FILES, CARD), "/own/train.jsonl", ["own/train.jsonl"]),
        (repository(SHARDS.values()), "", [SHARDS["test_sft"]]),
        (repository(["train.jsonl"]), "", ["train.jsonl"]),
    ],
)
def test_an_evaluation_set_on_the_hub_is_its_evaluation_splits(files, path, expected):
    with Hub(files) as hub:
        found = EvaluationSet.of(Recipe(decontaminate=(DATASET + path,)), hub.storage).files
    assert [file.url.removeprefix(f"{DATASET}/") for file in found] == expected


@pytest.mark.parametrize("header", [{"RateLimit": '"api";r=0;t=200'}, {"Retry-After": "200"}])
@pytest.mark.parametrize("request_kind", ["/api/", "/tree/", "/resolve/"])
def test_a_429_is_waited_out_for_as_long_as_the_hub_asks(monkeypatch, header, request_kind):
    waited = []
    monkeypatch.setattr(time, "sleep", waited.append)

    class Limited(Hub):
        def answer(self, request):
            if request_kind in request.path and sum(waited) < 200:
                return request.reply(429, headers=header)
            return super().answer(request)

    with Limited(repository(["train.jsonl"])) as hub:
        assert splits_of(DATASET, hub.storage, inputs=(DATASET,)) == [("train", "train.jsonl")]
    assert 200 <= sum(waited) < 210
