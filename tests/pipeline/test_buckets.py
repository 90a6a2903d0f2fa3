"""Whole runs whose input, tokenizer and output are in a bucket."""

import json
import random

import pytest

import tokenloom
from tests.corpus import OPTIONS, input_files, outcome, write_files
from tests.models import GPT2
from tests.proxy import PASSING_FAULTS
from tests.servers import S3_SECRET
from tokenloom.pipeline.cli import main
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage.listing import list_inputs


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    inputs = write_files(folder / "in", input_files())
    tokenloom.run(inputs, tokenizer=GPT2, output=folder / "out", **OPTIONS)
    return folder / "out"


@pytest.fixture
def recipe(bucket):
    bucket.put({f"in/{name}": data for name, data in input_files().items()})
    places = {"inputs": f"{bucket.url}/in", "output": f"{bucket.url}/out"}
    return {**OPTIONS, **places, "tokenizer": GPT2, "storage_options": bucket.options}


def test_a_faulty_connection_gives_the_rows_of_the_disk_and_no_secret(
    bucket, recipe, on_disk, tmp_path
):
    bucket.put(
        {f"tokenizer/{path.name}": path.read_bytes() for path in on_disk.glob("tokenizer/*")}
    )
    chance, spoiled = random.Random(0), set()

    def spoil(method, path):
        # Once for each request, so that no pause grows long.
        if (method, path) not in spoiled and chance.random() < 0.15:
            spoiled.add((method, path))
            return PASSING_FAULTS[len(spoiled) % len(PASSING_FAULTS)]
        return None

    bucket.proxy.choose_fault = spoil
    tokenloom.run(**{**recipe, "tokenizer": f"{bucket.url}/tokenizer"})

    assert set(bucket.proxy.faults) == set(PASSING_FAULTS)
    found, expected = outcome(bucket.download("out", tmp_path)), outcome(on_disk)
    # A saved tokenizer has a pad token and a template, so the run has other things to say of it.
    del found["stats"]["notices"], expected["stats"]["notices"]
    assert found == expected
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(S3_SECRET.encode() in data for data in written)
    assert not [name for name in bucket.names() if "/work/" in name or "/lock" in name]


def test_more_objects_than_a_page_lists_are_each_read_once(bucket, tmp_path):
    from transformers import AutoTokenizer

    texts = [f"Plum {number}" for number in range(1010)]
    bucket.put(
        {f"in/{n:04}.jsonl": json.dumps({"text": text}).encode() for n, text in enumerate(texts)}
    )
    assert len(list_inputs([f"{bucket.url}/in"], bucket.storage).files) == len(texts)
    assert len(bucket.proxy.requests) <= 5

    options = {"tokenizer": GPT2, "storage_options": bucket.options}
    tokenloom.run(f"{bucket.url}/in/*.jsonl", output=tmp_path, **options)
    expected = [[*ids, 50256] for ids in AutoTokenizer.from_pretrained(GPT2)(texts).input_ids]
    assert [row["input_ids"] for row in outcome(tmp_path)["rows"]] == expected

    bucket.storage.remove_tree(f"{bucket.url}/in")
    assert bucket.names() == []


def test_an_object_that_changes_during_a_run_fails_it(bucket, recipe):
    changes = []

    def change_once_the_run_has_begun(method, path):
        if method in ("PUT", "POST") and not changes:
            changes.append(path)
            bucket.put({"in/a.jsonl": input_files()["a.jsonl"].replace(b"plum", b"pear")})

    bucket.proxy.choose_fault = change_once_the_run_has_begun
    with pytest.raises(TokenloomError, match=r"in/a\.jsonl was changed"):
        tokenloom.run(**recipe)
    assert "out/manifest.json" not in bucket.names()


def test_a_refresh_publishes_a_version_only_for_a_change(bucket, recipe, on_disk, tmp_path):
    first = tokenloom.refresh(**recipe, keep=1)
    assert not tokenloom.refresh(**recipe, keep=1).changed
    bucket.put({"in/z.jsonl": b'{"prompt": "Say hi:", "completion": " hi"}'})
    second = tokenloom.refresh(**recipe, keep=1)

    assert (second.units, second.units_reused) == (first.units + 1, first.units)
    version = bucket.client.cat_file(f"{bucket.url}/out/LATEST").decode().strip()
    *old, new = outcome(bucket.download(f"out/{version}", tmp_path))["rows"]
    assert old == outcome(on_disk)["rows"]
    assert new["input_ids"] == [25515, 23105, 25, 23105, 50256]
    assert [name for name in bucket.names() if name.endswith("manifest.json")] == [
        f"out/{version}/manifest.json"
    ]


def test_a_missing_output_bucket_is_one_line(bucket, recipe, tmp_path, capsys):
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    output = f"{bucket.protocol}://no-such-bucket/out"
    assert main(["run", "--recipe", f"{tmp_path}/recipe.yaml", "--output", output]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert 'the bucket "no-such-bucket" does not exist' in line
