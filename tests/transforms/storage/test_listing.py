import glob
import os
import uuid

import pytest

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.storage.listing import list_inputs


@pytest.fixture(params=["disk", "store"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}"


def make(root, *names):
    for name in names:
        Storage().write(f"{root}/{name}", b"x")


def listed(root, *inputs, exclude=None):
    listing = list_inputs([f"{root}/{name}" for name in inputs], Storage(), exclude)
    start = len(f"{root}/")
    return [file.url[start:] for file in listing.files], [url[start:] for url in listing.skipped]


def test_a_folder_gives_its_data_sorted_and_says_what_it_skipped(root):
    data = ["_day=1/a.csv", "a/z.jsonl.gz", "b.txt", "license_questions.txt", "readme.jsonl"]
    ignored = [".DS_Store", "LICENSE", "README.md", "_SUCCESS", "a/z.crc", "b.txt~", "~$b.csv"]
    make(root, *reversed(data), *ignored, ".git/a/b", ".git/c", "_temporary/0/part.csv")
    assert listed(root, "") == (data, sorted([*ignored, ".git/", "_temporary/"]))


def test_a_file_that_is_named_is_read_whatever_it_is_called(root):
    make(root, ".hidden/a.csv", "README.md", "_part1.csv", "b.csv")
    files, skipped = listed(root, "", "README.md", ".hidden", "_part*")
    assert (files, skipped) == (["b.csv", "README.md", ".hidden/a.csv", "_part1.csv"], [".hidden/"])


def test_inputs_keep_their_order_and_a_file_named_twice_is_read_once(root):
    make(root, "a.csv", "b.csv", "c.csv")
    assert listed(root, "c.csv", "*.csv", "a.csv") == (["c.csv", "a.csv", "b.csv"], [])


@pytest.mark.parametrize(
    "pattern", ["*.csv", "*/*.csv", "**/*.csv", "a/**/c?.csv", "[ab]/**/*.tsv", "**/b/[!d]*.csv"]
)
def test_globs_match_what_the_standard_library_matches(root, tmp_path_factory, pattern):
    names = ["x.csv", "a/c1.csv", "a/b/c2.csv", "a/b/d.csv", "b/e.tsv", "c/e.tsv", "a/.h/c3.csv"]
    twin = tmp_path_factory.mktemp("twin")
    make(root, *names)
    make(twin, *names)
    assert listed(root, pattern)[0] == sorted(glob.glob(pattern, root_dir=twin, recursive=True))


def test_a_glob_that_matches_a_folder_takes_its_content(root):
    make(root, "2031-01/deep/a.csv", "2031-01/_SUCCESS", "2030-12/a.csv")
    assert listed(root, "2031-*") == (["2031-01/deep/a.csv"], ["2031-01/_SUCCESS"])


def test_a_literal_name_with_brackets_wins(root):
    make(root, "a[1].csv", "a1.csv", "set [2]/b.csv", "set 2/b.csv", "old [x]/c.csv")
    files, _ = listed(root, "a[1].csv", "set [2]", "old [x]/*.csv")
    assert files == ["a[1].csv", "set [2]/b.csv", "old [x]/c.csv"]


def test_the_output_is_no_input(root):
    make(root, "a.csv", "out/data/train.parquet", "outer/b.csv")
    assert listed(root, "", exclude=f"{root}/out/") == (["a.csv", "outer/b.csv"], ["out/"])


def test_another_output_of_ours_is_no_input(root):
    make(root, "a.csv", "old/.tokenloom/index", "old/manifest.json", "old/rejects/a.jsonl")
    assert listed(root, "") == (["a.csv"], ["old/"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.csv", "There is no file or folder .*missing.csv"),
        ("*.jsonl", r"No file matches .*\*.jsonl"),
        ("docs", "holds no data file. Skipped: README.md"),
        ("table", "is a Delta table"),
        ("lake", "is a Hudi table"),
        ("tracked", "holds no data file. Skipped: a.jsonl.dvc"),
    ],
)
def test_an_input_that_gives_nothing_is_an_error_even_beside_a_good_one(root, name, message):
    make(root, "a.csv", "docs/README.md", "table/_delta_log/0.json", "table/a.parquet")
    make(root, "lake/.hoodie/hoodie.properties", "lake/a.parquet", "tracked/a.jsonl.dvc")
    with pytest.raises(TokenloomError, match=message):
        listed(root, "a.csv", name)


def test_links_are_followed_and_lead_to_each_file_once(tmp_path):
    make(tmp_path, "in/a.csv", "elsewhere/b.csv")
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/same.csv").symlink_to("a.csv")
    (tmp_path / "in/loop").symlink_to(".")
    assert listed(tmp_path, "in") == (["in/a.csv", "in/more/b.csv"], ["in/same.csv"])


def test_a_broken_link_and_a_pipe_are_errors(tmp_path):
    make(tmp_path, "in/a.csv")
    (tmp_path / "in/b.csv").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TokenloomError, match=r"b\.csv is a broken link"):
        listed(tmp_path, "in")
    with pytest.raises(TokenloomError, match="is a pipe"):
        listed(tmp_path, "pipe")


@pytest.mark.slow
def test_a_saved_dataset_gives_its_shards_and_no_cache(root, tmp_path_factory):
    from datasets import Dataset, DatasetDict, load_from_disk

    saved = tmp_path_factory.mktemp("saved")
    rows = Dataset.from_dict({"text": list("abcd")})
    DatasetDict(train=rows, test=rows).save_to_disk(saved / "two")
    DatasetDict(train=rows).save_to_disk(saved / "one", num_shards={"train": 2})
    load_from_disk(saved / "one")["train"].map(lambda row: row)
    for path in saved.rglob("*.*"):
        Storage().write(f"{root}/{path.relative_to(saved)}", path.read_bytes())

    files, skipped = listed(root, "one")
    assert files == [f"one/train/data-0000{number}-of-00002.arrow" for number in (0, 1)]
    assert any("/cache-" in name for name in skipped)
    assert listed(root, "two/test")[0] == ["two/test/data-00000-of-00001.arrow"]
    with pytest.raises(TokenloomError, match=r"splits train, test.*two/train"):
        listed(root, "two")
    Storage().remove([f"{root}/{files[1]}"])
    with pytest.raises(TokenloomError, match=r"00001-of-00002\.arrow is missing"):
        listed(root, "one")


def test_shards_come_in_the_order_of_the_state_and_another_state_json_is_data(root):
    make(root, "saved/a.arrow", "saved/b.arrow", "saved/stale.arrow")
    state = b'{"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}'
    Storage().write(f"{root}/saved/state.json", state)
    Storage().write(f"{root}/state.json", b'[{"text": "Ohio"}]')
    assert listed(root, "")[0] == ["saved/b.arrow", "saved/a.arrow", "state.json"]


def test_what_was_skipped_shows_no_password():
    make("memory://ada:hunter2@host", "a.csv", "README")
    listing = list_inputs(["memory://ada:hunter2@host"], Storage())
    assert listing.skipped == ["memory://***@host/README"]
