"""What the driver stores in parts is read back whole, or not at all."""

import random
from pathlib import Path

import msgspec
import pytest
import yaml

from tokenloom.pipeline.output import reuse_index
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.output.manifest import Shard, to_json
from tokenloom.pipeline.output.reuse_index import ReuseIndex
from tokenloom.pipeline.spilled import SpilledDict, spilled_set
from tokenloom.transforms.storage import Storage

RELEASED = Path(__file__).parents[2] / "fixtures/format-1/parquet"
KEYS = {f"input {number}": [f"key {number}"] for number in range(7)}
CHECKED = {f"data/{number}": ("state", f"sum {number}") for number in range(8)}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(reuse_index, "_PART_LENGTH", 3)
    index = ReuseIndex(
        keys=SpilledDict(KEYS.items()),
        checked=SpilledDict(CHECKED.items()),
        published=spilled_set(CHECKED),
        surveys={"p95": 80},
    )
    index.write(str(tmp_path / "index"), Storage())
    return tmp_path / "index"


def check_whole(path):
    index = ReuseIndex.read(str(path), Storage())
    assert (dict(index.keys), dict(index.checked)) == (KEYS, CHECKED)
    assert (list(index.published), index.surveys) == (list(CHECKED), {"p95": 80})


def test_an_index_of_many_parts_is_read_back(stored):
    check_whole(stored)


def test_an_index_as_the_releases_wrote_it_is_read(tmp_path):
    old = {"keys": KEYS, "checked": CHECKED, "published": list(CHECKED), "surveys": {"p95": 80}}
    (tmp_path / "index").write_bytes(msgspec.msgpack.encode(old))
    check_whole(tmp_path / "index")


def test_an_index_that_is_cut_off_anywhere_or_has_a_wrong_size_is_not_used(stored):
    data = stored.read_bytes()
    first_size = data.index(b"\n") + 1
    damaged = [data[:end] for end in range(len(data))] + [data + b"more"]
    damaged += [data[:first_size] + it * 4 + data[first_size + 4 :] for it in (b"\0", b"\xff")]
    for content in damaged:
        stored.write_bytes(content)
        assert ReuseIndex.read(str(stored), Storage()) is None


def test_the_card_of_very_many_shards_is_what_pyyaml_writes():
    chance = random.Random(0)
    splits = [chance.choice(["train", "train", "0", "no"]) for _ in range(2500)]
    shards = [
        Shard(path=f"data/{split}-{number}: #", split=split, rows=1, size=1, sha256="")
        for number, split in enumerate(splits)
    ]
    manifest = msgspec.structs.replace(Output.open(RELEASED).manifest, shards=shards)
    files = [
        {"split": split, "path": [f"v/{it.path}" for it in shards if it.split == split]}
        for split in dict.fromkeys(splits)
    ]
    expected = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]})
    assert manifest.datasets_config("v/") == expected


@pytest.mark.parametrize("count", [0, 1, 1000, 2001])
def test_a_manifest_in_pieces_is_the_manifest_as_a_whole(count):
    released = Output.open(RELEASED).manifest
    manifest = msgspec.structs.replace(
        released,
        recipe={"shards": [], "files": {}, "system": '\n "shards": []'},
        shards=released.shards[:1] * count,
        files={f"origins/\u2028{number}": "sum" for number in range(count)},
    )
    assert b"".join(manifest.json_pieces()) == to_json(manifest)
