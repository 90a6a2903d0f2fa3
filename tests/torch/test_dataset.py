import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from tests.pipeline.running import write_jsonl
from tests.servers import bucket, gs_port, s3_port  # noqa: F401
from tests.training import SMALL_EOS, plain, records, stored
from tokenloom import TokenloomError, UsageError, run
from tokenloom.torch import Collator, TokenDataset, TokenStream, _cache

OLD, NEW = "2031-04-05T000000Z", "2031-04-06T000000Z"


def rows_of(dataset):
    return [plain(row) for row in dataset]


def shards_of(folder):
    shards = json.loads((folder / "manifest.json").read_text())["shards"]
    return [folder / shard["path"] for shard in shards]


@pytest.mark.parametrize("kind", ["sft", "preference", "kto", "classify", "seq2seq"])
def test_rows_are_those_that_pyarrow_reads(made, kind):
    assert rows_of(TokenDataset(made(kind))) == stored(made(kind))


def test_indexes_work_as_those_of_a_list(made):
    dataset, expected = TokenDataset(made("sft")), stored(made("sft"))
    assert len(shards_of(made("sft"))) > 2
    for index in (60, 0, -1, -61, torch.tensor(33)):
        assert plain(dataset[index]) == expected[index]
    assert dataset[0]["labels"].dtype == torch.int64
    for index in (61, -62):
        with pytest.raises(IndexError):
            dataset[index]


def test_local_arrow_is_mapped_where_it_is_and_rows_can_be_changed_safely(made, tmp_path):
    dataset = TokenDataset(made("sft", format="arrow"), cache_dir=tmp_path)
    dataset[0]["input_ids"].zero_()
    assert rows_of(dataset) == stored(made("sft"))
    assert not list(tmp_path.iterdir())


def test_parquet_is_decoded_once_and_again_if_the_copy_is_cut_off(made, tmp_path):
    TokenDataset(made("sft"), cache_dir=tmp_path)
    cut, *whole = sorted(tmp_path.rglob("*.arrow"))
    inodes = [path.stat().st_ino for path in whole]
    cut.write_bytes(cut.read_bytes()[:-100])

    assert rows_of(TokenDataset(made("sft"), cache_dir=tmp_path)) == stored(made("sft"))
    assert [path.stat().st_ino for path in whole] == inodes


def test_the_cache_loses_only_old_shards_that_no_process_has_open(made, tmp_path):
    def files():
        return set(tmp_path.rglob("*.arrow"))

    def opened(kind):
        before = files()
        # As a trainer does, which leaves a file of its own.
        TokenDataset(made(kind), cache_dir=tmp_path).to_datasets().map(lambda row: row)
        return files() - before

    def end_the_job():
        for folder in list(_cache._held):
            if folder.parent == tmp_path:
                _cache._held.pop(folder).close()

    def let_days_pass(days):
        for path in tmp_path.rglob("*"):
            os.utime(path, (path.stat().st_mtime - days * 86400,) * 2)

    mine = tmp_path / ("0" * 32) / "mine.arrow"
    mine.parent.mkdir()
    mine.write_text("Not decoded by tokenloom.")
    old = opened("sft")
    end_the_job()
    let_days_pass(2)
    in_use = opened("kto")
    assert files() == {mine, *old, *in_use}

    let_days_pass(4)
    new = opened("preference")
    assert files() == {mine, *in_use, *new}


def test_a_new_version_decodes_only_its_new_shards(made, tmp_path):
    earlier = shutil.copytree(made("sft"), tmp_path / "earlier")
    manifest = json.loads((earlier / "manifest.json").read_text())
    (earlier / "manifest.json").write_text(
        json.dumps(manifest | {"shards": manifest["shards"][1:]})
    )
    TokenDataset(earlier, cache_dir=tmp_path / "cache")

    assert rows_of(TokenDataset(made("sft"), cache_dir=tmp_path / "cache")) == stored(made("sft"))
    inodes = {path.stat().st_ino for path in tmp_path.glob("cache/*/*.arrow")}
    assert len(inodes) == len(manifest["shards"])


@pytest.mark.parametrize(
    ("kind", "plain_options", "options"),
    [
        ("preference", {}, {"profile": "trl"}),
        ("kto", {}, {"profile": "llama-factory", "format": "arrow"}),
        ("sft", {}, {"profile": "loss-mask"}),
        ("sft", {"pack": True}, {"profile": "megatron", "pack": True}),
    ],
)
def test_any_profile_is_read_in_the_default_columns(made, kind, plain_options, options):
    expected = stored(made(kind, **plain_options))
    assert stored(made(kind, **options))[0].keys() != expected[0].keys()
    assert rows_of(TokenDataset(made(kind, **options))) == expected
    assert rows_of(TokenStream(made(kind, **options), shuffle=False)) == expected


def test_each_split_is_read_with_its_extra_columns(made):
    folder = made("sft", validation_fraction=0.3, provenance=True, pad_to_max_length=True)
    for split in ("train", "validation"):
        assert rows_of(TokenDataset(folder, split)) == stored(folder, split)
    with pytest.raises(UsageError, match='no split "test", only train, validation'):
        TokenDataset(folder, split="test")


def test_a_split_of_any_name_is_read(made, tmp_path):
    held_out = write_jsonl(tmp_path / "held.jsonl", records("text"))
    source, tokenizer = made("text").with_name("records.jsonl"), made("text") / "tokenizer"
    run(source, splits={"held_out": held_out}, tokenizer=tokenizer, output=tmp_path / "out")
    assert rows_of(TokenDataset(tmp_path / "out", "held_out")) == stored(made("text"))
    assert rows_of(TokenStream(tmp_path / "out", "held_out", shuffle=False)) == stored(made("text"))


def test_a_pickle_holds_no_rows_and_stays_with_its_version(made, tmp_path):
    shutil.copytree(made("sft", format="arrow"), tmp_path / OLD)
    shutil.copytree(made("kto"), tmp_path / NEW)
    (tmp_path / "LATEST").write_text(OLD)
    dataset, stream = TokenDataset(tmp_path), TokenStream(tmp_path, shuffle=False)
    (tmp_path / "LATEST").write_text(NEW)

    for opened in (dataset, stream):
        assert opened.folder == str(tmp_path / OLD)
        assert rows_of(pickle.loads(pickle.dumps(opened))) == stored(made("sft"))
    assert shards_of(tmp_path / OLD)[0].read_bytes()[-200:-100] not in pickle.dumps(dataset)
    assert rows_of(TokenDataset(tmp_path)) == stored(made("kto"))


def test_an_open_dataset_outlives_its_files_also_in_forked_workers(made, tmp_path):
    folder = shutil.copytree(made("sft", format="arrow"), tmp_path / "output")
    dataset = TokenDataset(folder)
    shutil.rmtree(folder)
    loader = DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork")
    assert rows_of(loader) == stored(made("sft"))


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_damaged_or_missing_shard_is_named(made, tmp_path, format):
    source = made("sft", format="arrow") if format == "arrow" else made("sft")
    folder = shutil.copytree(source, tmp_path / "output")
    shard = shards_of(folder)[1]
    readers = (lambda: TokenDataset(folder, cache_dir=tmp_path), lambda: list(TokenStream(folder)))

    shard.write_bytes(shard.read_bytes()[:-50])
    for read in readers:
        with pytest.raises(TokenloomError, match=f"{shard.name} is not the file"):
            read()
    shard.unlink()
    for read in readers:
        with pytest.raises(TokenloomError, match=f"{shard.name} is gone"):
            read()


def test_a_remote_output_is_read_also_by_forked_workers(made, bucket, tmp_path):  # noqa: F811
    folder, options = made("sft"), {"storage_options": bucket.options}
    files = [folder / "manifest.json", *shards_of(folder)]
    bucket.put({f"out/{OLD}/{path.relative_to(folder)}": path.read_bytes() for path in files})
    bucket.put({"out/LATEST": OLD.encode()})
    url = f"{bucket.url}/out"

    assert rows_of(TokenDataset(url, cache_dir=tmp_path, **options)) == stored(folder)
    assert Collator.from_output(url, **options).pad_id == SMALL_EOS
    stream = TokenStream(url, shuffle=False, **options)
    assert rows_of(DataLoader(stream, None, num_workers=2, timeout=120)) == stored(folder)


@pytest.mark.parametrize("name", ["torch", "trl"])
def test_a_missing_library_is_named_with_its_extra(name):
    code = f"import sys; sys.modules['{name}'] = None; import tokenloom; tokenloom.{name}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'"{name}" extra' in done.stderr.splitlines()[-1]


def test_a_reader_whose_version_was_removed_is_told_so(made, tmp_path):
    for version in OLD, NEW:
        shutil.copytree(made("sft", format="arrow"), tmp_path / version)
    (tmp_path / "LATEST").write_text(OLD)
    readers = pickle.loads(pickle.dumps(TokenDataset(tmp_path))), TokenStream(tmp_path)
    (tmp_path / "LATEST").write_text(NEW)
    shutil.rmtree(tmp_path / OLD)
    for reader in readers:
        with pytest.raises(TokenloomError, match=f"{OLD} is no longer in .*tokenloom pin"):
            rows_of(reader)
