"""A week of nights, as the person on call lives it, on a disk and in buckets."""

import functools
import json
import shutil
from pathlib import Path

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import (
    current,
    expected_rows,
    rejects,
    rows_by_manifest,
    sums,
    write_jsonl,
)

OPTIONS = {"tokenizer": GPT2, "encoder": "reference", "unit_size": 2000}
PERSON = {"prompt": "I am Zebediah and live in", "completion": " Quedlinburg"}
MONDAY = [PERSON, *sums(99)]
APPENDED = [*MONDAY, *sums(10, start=99)]
EDITED = [*APPENDED[:50], {"prompt": "49 + 49 =", "completion": " ninety-eight"}, *APPENDED[51:]]
CUT_SHORT = EDITED[:40]
WRONG = [*EDITED[:100], *({**record, "completion": " 0"} for record in EDITED[100:])]
ERASED = EDITED[1:]


class Nightly:
    def __init__(self, folder, bucket, cli):
        self.folder, self.bucket, self.cli = folder, bucket, cli
        self.out = f"{bucket.url}/out" if bucket else str(folder / "out")
        self.input, self.recipe = folder / "in.jsonl", folder / "nightly.yaml"
        recipe = OPTIONS | {"inputs": str(self.input), "output": self.out, "keep": 3}
        recipe |= {"gates": {"max_rows_change": 0.25}}
        self.recipe.write_text(
            json.dumps(recipe | {"storage_options": bucket.options if bucket else {}})
        )

    def refresh(self, records):
        write_jsonl(self.input, records)
        return self.cli("refresh", self.recipe, "--json")[1]

    def command(self, name, *arguments, status=0):
        found, answer = self.cli(name, *arguments, "--recipe", self.recipe, "--json")
        assert found == status, answer
        return answer

    def states(self):
        versions = self.command("versions", self.out)["versions"]
        return [(it["state"], it["rows"], *["pinned"] * it["pinned"]) for it in versions]

    def on_disk(self):
        if not self.bucket:
            return Path(self.out)
        shutil.rmtree(self.folder / "copy", ignore_errors=True)
        return self.bucket.download("out", self.folder / "copy")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    @functools.cache
    def run(records):
        folder = tmp_path_factory.mktemp("fresh")
        source = write_jsonl(folder / "in.jsonl", json.loads(records))
        tokenloom.run(source, output=folder / "out", **OPTIONS)
        return folder / "out"

    return lambda records: run(json.dumps(records))


def outcome(folder):
    manifest, stats = (
        json.loads((current(folder) / name).read_text()) for name in ("manifest.json", "stats.json")
    )
    return manifest["shards"], stats | {"sources": [*stats["sources"].values()]}, rejects(folder)


def live_the_week(nightly, fresh, gpt2):
    out = nightly.out

    def assert_latest_is(records):
        folder = nightly.on_disk()
        assert rows_by_manifest(folder) == expected_rows(gpt2, records)
        assert outcome(folder) == outcome(fresh(records))

    def night(records):
        result = nightly.refresh(records)
        assert result["status"] == "published", result
        assert_latest_is(records)
        return result["output"]

    monday = night(MONDAY)
    nightly.command("pin", out, Path(monday).name)
    tuesday, wednesday = night(APPENDED), night(EDITED)
    edit = nightly.command("diff", tuesday, wednesday)
    assert (edit["added"], edit["removed"], edit["unchanged"]) == (1, 1, 109)
    [added], [removed] = edit["examples"]["added"], edit["examples"]["removed"]
    assert (added["file"], added["line"], added["row"]) == (str(nightly.input), 51, 50)
    assert "ninety-eight" in added["text"]
    assert "49 + 49 = 98" in removed["text"]

    refusal = nightly.refresh(CUT_SHORT)["error"]
    assert "max_rows_change" in refusal
    assert f"{nightly.input} (records read 110 to 40)" in refusal
    assert f"Removed: 70 records, from {nightly.input}, line 41." in refusal
    assert_latest_is(EDITED)

    friday = night(WRONG)
    assert nightly.command("diff", wednesday, out)["added"] == 10
    assert nightly.command("rollback", out)["current"] == Path(wednesday).name
    assert_latest_is(EDITED)
    again = nightly.refresh(WRONG)
    assert (again["status"], again["units_reused"]) == ("unchanged", again["units"])
    assert f"{Path(friday).name}, which was rolled back" in again["warnings"][-1]
    assert_latest_is(EDITED)
    assert nightly.states() == [
        ("earlier", 100, "pinned"),
        ("earlier", 110),
        ("current", 110),
        ("rolled_back", 110),
    ]

    night(ERASED)
    # `keep` took the rolled-back version before a good one.
    assert [state[0] for state in nightly.states()] == [*["earlier"] * 3, "current"]
    for version, line in (monday, 100), (out, 100):
        traced = nightly.command("trace", version, "--row", 99)
        assert traced["records"] == [{"file": str(nightly.input), "line": line}]
    assert Path(monday).name in nightly.command("purge", out, status=1)["error"]
    assert len(nightly.states()) == 4
    nightly.command("pin", out, Path(monday).name, "--undo")
    assert len(nightly.command("purge", out)["removed_versions"]) == 3
    assert nightly.states() == [("current", 109)]
    assert_latest_is(ERASED)
    assert len(list(nightly.on_disk().glob("2*"))) == 1

    sunday = nightly.refresh(ERASED)
    assert (sunday["status"], sunday["units_reused"]) == ("unchanged", sunday["units"])
    assert nightly.refresh(WRONG)["status"] == "unchanged"


def test_a_week_on_a_disk(tmp_path, cli, fresh, gpt2):
    live_the_week(Nightly(tmp_path, None, cli), fresh, gpt2)


def test_a_week_in_a_bucket(tmp_path, bucket, cli, fresh, gpt2):
    live_the_week(Nightly(tmp_path, bucket, cli), fresh, gpt2)
