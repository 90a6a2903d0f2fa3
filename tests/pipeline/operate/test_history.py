"""versions, rollback and pin, and that they and purge can fail or be killed at any point."""

import errno
import itertools
import json
import shutil

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.output.kills import moments_of, replace_folder
from tests.pipeline.running import ROOT, contents, current, rows_by_manifest, sums, write_jsonl
from tokenloom.pipeline.output import lock
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.storage.stores.local import LocalStore


def refresh(out, count, **options):
    source = write_jsonl(out.parent / "in.jsonl", sums(count))
    return tokenloom.refresh(
        inputs=source, output=out, tokenizer=GPT2, encoder="reference", **options
    )


@pytest.fixture(scope="module")
def three_nights(tmp_path_factory):
    out = tmp_path_factory.mktemp("history") / "out"
    for count in (1, 2, 3):
        refresh(out, count)
    return out.rename(out.parent / "saved")


@pytest.fixture
def out(three_nights):
    """Versions of 1, 2 and 3 rows. Replace a file in it; do not write into one."""
    replace_folder(three_nights.parent / "out", three_nights)
    return three_nights.parent / "out"


def names(out):
    return sorted(path.name for path in out.glob("2*"))


def states(cli, out):
    return [it["state"] for it in cli("versions", out, "--json")[1]["versions"]]


def test_versions_lists_each_with_its_date_rows_tokens_and_state(cli, out, gpt2):
    first, second, _ = names(out)
    cli("pin", out / second, out / first)
    next(out.glob(f"{second}/data/*")).unlink()
    tokens = len(gpt2("0 + 0 = 0").input_ids) + 1
    assert cli("versions", out, "--json")[1]["versions"][0] == {
        "version": first,
        "date": f"{first[:13]}:{first[13:15]}:{first[15:]}",
        "rows": 1,
        "tokens": tokens,
        "state": "earlier",
        "pinned": True,
    }
    lines = [line.split()[3:] for line in cli("versions", out)[1].splitlines()[1:]]
    assert lines == [
        ["1", str(tokens), "earlier,", "pinned"],
        ["?", "?", "damaged"],
        ["3", str(3 * tokens), "current"],
    ]
    status, said = cli("rollback", out)
    assert (status, "is missing" in said, len(rows_by_manifest(out))) == (1, True, 3)


def test_rollback_steps_back_and_can_be_taken_back(cli, out):
    for rows in (2, 1):
        assert cli("rollback", out)[0] == 0
        assert len(rows_by_manifest(out)) == rows
    status, said = cli("rollback", out)
    assert (status, "no version before" in said) == (1, True)

    shutil.rmtree(out / ".tokenloom")
    assert not refresh(out, 3).changed
    assert cli("rollback", out, names(out)[2])[0] == 0
    assert states(cli, out) == ["earlier", "rolled_back", "current"]
    assert refresh(out, 4).changed


def test_rollback_mends_a_damaged_latest_or_current_version(cli, out):
    first, second, third = names(out)
    (out / third / "manifest.json").unlink()
    (out / third / "manifest.json").write_text("{")
    assert "cannot recognise" in cli("rollback", out)[1]
    assert current(out).name == second
    (out / "LATEST").write_text("yesterday")
    assert cli("rollback", out)[0] == 1
    assert cli("rollback", out, first)[0] == 0
    assert current(out).name == first


def test_keep_passes_over_a_pinned_version(cli, out):
    first, _, third = names(out)
    cli("pin", out, first)
    assert not refresh(out, 3, keep=1).changed
    assert names(out) == [first, third]
    cli("pin", out, first, "--undo")
    refresh(out, 3, keep=1)
    assert names(out) == [third]


def test_a_wrong_folder_or_version_is_named_and_nothing_is_touched(cli, out, tmp_path):
    before, first = contents(out), names(out)[0]
    single = shutil.copytree(ROOT / "tests/fixtures/format-1/parquet", tmp_path / "single")
    for arguments, status, words in [
        (["versions", tmp_path / "typo"], 1, "has no versions"),
        (["rollback", tmp_path / "typo"], 1, "has no versions"),
        (["purge", tmp_path / "typo"], 1, "not a finished output"),
        (["rollback", single], 1, "single output"),
        (["pin", out, "2020-01-01T000000Z"], 1, first),
        (["rollback", out, "../elsewhere"], 1, "has no version"),
        (["rollback", out / first], 2, f"rollback {out} {first}"),
        (["purge", out / first], 2, "name the output"),
    ]:
        found, said = cli(*arguments)
        assert (found, words in said) == (status, True), said
    assert contents(out) == before
    assert not (tmp_path / "typo").exists()


@pytest.fixture(params=["rollback", "pin", "purge"])
def line(request, out):
    return request.param, out, *[names(out)[0]] * (request.param == "pin")


def test_a_command_waits_for_no_run_and_disturbs_none(cli, out, line):
    before = contents(out)
    with lock.locked(str(out / ".tokenloom/lock"), Storage()):
        status, said = cli(*line)
        assert cli("versions", out)[0] == 0
    assert (status, "Another run" in said, contents(out)) == (1, True, before)


def test_a_kill_at_any_point_leaves_whole_versions_and_can_be_made_good(cli, out, line):
    with moments_of(out) as moments:
        assert cli(*line)[0] == 0
    after = contents(out)
    assert len(moments) > 3
    for moment in moments:
        assert len(rows_by_manifest(moment)) in (3, len(rows_by_manifest(out)))
        for manifest in moment.glob("2*/manifest.json"):
            listed = json.loads(manifest.read_text())["files"]
            assert rows_by_manifest(manifest.parent)
            assert all((manifest.parent / path).exists() for path in listed)
        assert cli(line[0], moment, *line[2:])[0] == 0
        assert contents(moment) == after


def test_whichever_call_fails_the_status_is_true(cli, out, line, three_nights, monkeypatch):
    before = contents(out)
    assert cli(*line)[0] == 0
    after, store = contents(out), Storage._store
    for failing in itertools.count():
        calls = itertools.count()

        def fail_once(storage, url, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.EIO, "Input/output error", url)
            return store(storage, url)

        replace_folder(out, three_nights)
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "_store", fail_once)
            status, said = cli(*line)
        if status:
            assert "Input/output error" in said
        # A purge that has begun to remove cannot go back, but the current version stays.
        if status and line[0] == "purge":
            assert len(rows_by_manifest(out)) == 3
            assert cli(*line)[0] == 0
            status = 0
        assert contents(out) == (before if status else after)
        if next(calls) <= failing:
            break
    assert failing > 5


@pytest.mark.parametrize("frees_room", [True, False])
def test_purge_works_on_a_full_disk(cli, out, monkeypatch, frees_room):
    newest, create = names(out)[-1], LocalStore.create

    def create_if_room(store, url):
        if len(names(out)) > 1 or not frees_room:
            raise OSError(errno.ENOSPC, "No space left on device", url)
        return create(store, url)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "create", create_if_room)
        assert cli("purge", out)[0] == 0
    assert names(out) == [newest]
    assert not refresh(out, 3).changed
