import tempfile

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import contents, expected_rows, rejects, rows_by_manifest, sums

RECORDS = [*sums(5), {"prompt": "Nothing:", "completion": None}]
KINDS = {
    "list": list,
    "generator": lambda records: (record for record in records),
    "DataFrame": lambda records: pd.DataFrame(records, index=range(9, 3, -1)),
    "DataFrame of mixed types": lambda records: pd.DataFrame(records).assign(id=[1, *"abcde"]),
    "DataFrame of polars": pl.DataFrame,
    "Table": pa.Table.from_pylist,
    "Dataset": lambda records: datasets.Dataset.from_list(records[::-1]).select(range(5, -1, -1)),
    "IterableDataset": lambda records: datasets.Dataset.from_list(records).to_iterable_dataset(),
}


def run(data, folder, **options):
    return tokenloom.run(data, tokenizer=GPT2, output=folder / "out", max_reject_rate=1, **options)


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_data_gives_the_rows_of_its_records_and_is_tokenized_once(kind, tmp_path, gpt2, temporary):
    result, name = run(KINDS[kind](RECORDS), tmp_path), f"<{kind.split()[0]}>"
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, sums(5))
    assert [(it["file"], it["line"]) for it in rejects(tmp_path / "out")] == [(name, 6)]
    assert (result.manifest["recipe"]["inputs"], list(result.stats["sources"])) == ([name], [name])
    assert result.stats["unused_fields"] == (["id"] if "mixed" in kind else [])
    again = run(KINDS[kind](RECORDS), tmp_path)
    assert (again.changed, again.units_reused) == (False, 1)
    assert not list(temporary.glob("tokenloom-*"))
    assert not any(bytes(temporary) in it for it in contents(tmp_path / "out").values())


def test_a_dataset_dict_keeps_its_splits_and_class_names(tmp_path):
    kinds = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "maybe"])}
    splits = {
        name: datasets.Dataset.from_dict(
            {"text": [f"{name} {n}" for n in labels], "label": labels}, datasets.Features(kinds)
        )
        for name, labels in {"train": [0, 1], "dev": [1]}.items()
    }
    result = run(datasets.DatasetDict(splits), tmp_path)
    assert result.stats["splits"] == {"train": 2, "dev": 1}
    assert result.manifest["labels"] == {"no": 0, "maybe": 1}


def test_with_beam_options_the_data_is_in_the_output_only_during_the_run(
    tmp_path, gpt2, in_this_process, monkeypatch
):
    seen = []

    def choose_runner(recipe, inputs, progress):
        seen.extend(input.file.url for input in inputs)
        return in_this_process

    monkeypatch.setattr(tokenloom.pipeline.api, "choose_runner", choose_runner)
    records = [{**it, "n": np.int64(1), "note": "my own words"} for it in sums(3)]
    run(records, tmp_path, beam_options=["--runner=FlinkRunner"])
    assert [url.startswith(f"{tmp_path}/out/.tokenloom/") for url in seen] == [True]
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, sums(3))
    assert not any(
        b"my own words" in it for it in contents(tmp_path / "out", private=True).values()
    )


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"prompt": ["a"], "completion": ["b"]}, "This dict is no input"),
        (7, "This int is no input"),
        ([{"text": "a"}, {"text": object()}], "<list>, record 2: .* type object"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), 'two columns named "text"'),
        (pd.DataFrame({"Frage": ["a"], "Antwort": ["b"]}), "No known layout in <DataFrame>"),
        (pd.DataFrame(), "<DataFrame> holds no record"),
    ],
)
def test_what_cannot_be_read_is_named(data, said, tmp_path, temporary):
    with pytest.raises(tokenloom.TokenloomError, match=said):
        run(data, tmp_path)
    assert not list(temporary.glob("tokenloom-*"))
