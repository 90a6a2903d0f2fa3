import json
import pickle
import subprocess
import sys
from itertools import islice
from types import SimpleNamespace

import pytest
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader, IterableDataset

from tests.training import stored
from tokenloom import UsageError
from tokenloom.torch import TokenStream, _ranks


def ids_of(rows):
    return [row["input_ids"].tolist() for row in rows]


def joined(batches):
    return ids_of(row for batch in batches for row in batch)


@pytest.fixture(scope="module")
def two_ranks(made, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("forks ranks, and names Linux's loopback interface")
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "tests.torch.two_ranks", made("sft"), made("even"), folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    seen = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    rows = [row["input_ids"] for row in stored(made("sft"))]
    assert len(set(map(tuple, rows))) == 61
    return SimpleNamespace(first=seen[0], second=seen[1], rows=rows, log=done.stderr)


def test_two_ranks_with_two_workers_see_each_row_once_an_epoch(two_ranks):
    first, second, rows = two_ranks.first, two_ranks.second, two_ranks.rows
    for epoch in range(3):
        [left_out] = first["remainders"][epoch]
        mine, theirs = first["epochs"][epoch], second["epochs"][epoch]
        assert len(mine) == len(theirs) == 30
        assert sorted([*mine, *theirs, rows[left_out]]) == sorted(rows)
    assert first["epochs"][0] != first["epochs"][1] != first["epochs"][2]


def test_the_remainder_is_reported_and_differs_each_epoch(two_ranks):
    assert two_ranks.first["remainders"] == two_ranks.second["remainders"]
    assert len({row for [row] in two_ranks.first["remainders"]}) == 3
    assert "Epoch 2 leaves out 1 of 61 rows, so that 2 ranks get 30 each" in two_ranks.log


def test_two_ranks_resume_where_they_stopped(two_ranks):
    assert two_ranks.first["state"] == two_ranks.second["state"]
    for seen in (two_ranks.first, two_ranks.second):
        assert seen["resumed"] == seen["epochs"][1]
        assert seen["after_resuming"] == seen["epochs"][2]


def test_a_plain_dataloader_gives_each_rank_the_same_share(two_ranks):
    for seen in (two_ranks.first, two_ranks.second):
        assert sorted(seen["plain"]) == sorted(seen["epochs"][0])


def test_two_ranks_see_each_row_exactly_once_by_every_way_of_loading(two_ranks, made):
    rows = sorted(row["input_ids"] for row in stored(made("even")))
    first, second = two_ranks.first["ways"], two_ranks.second["ways"]
    assert (len(first), len(set(map(tuple, rows)))) == (19, 64)
    assert [way for way in first if sorted(first[way] + second[way]) != rows] == []


def test_a_spawned_worker_learns_that_accelerate_divides_the_rows(made, monkeypatch):
    class Spawning(IterableDataset):
        def __iter__(self):
            yield pickle.dumps(TokenStream(made("sft"), rank=1, world_size=2))

    monkeypatch.setattr(_ranks, "process_ranks", lambda: _ranks.Ranks(1, 2))
    loader = DataLoader(Spawning(), collate_fn=list)
    [[divided]] = prepare_data_loader(loader, num_processes=1, process_index=0)
    [[alone]] = loader
    monkeypatch.undo()
    worker = SimpleNamespace(id=0, num_workers=1)
    monkeypatch.setattr("tokenloom.torch._stream.get_worker_info", lambda: worker)
    assert [len(list(pickle.loads(it))) for it in (divided, alone)] == [61, 30]


def test_a_spawned_worker_follows_the_epoch(made):
    stream = TokenStream(made("sft"), rank=1, world_size=2)
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    loader = stream.loader(4, num_workers=1, collate_fn=list, **options)
    for epoch in range(2):
        stream.set_epoch(epoch)
        assert joined(loader) == ids_of(stream)


@pytest.mark.parametrize("used", [1, 29, 61])
def test_a_position_holds_with_another_batch_size_and_number_of_workers(made, used):
    stream, restarted = TokenStream(made("sft"), window=2), TokenStream(made("sft"), window=2)
    whole = ids_of(stream)
    before = ids_of(islice(stream, used))
    restarted.load_state_dict(stream.state_dict())
    loader = restarted.loader(5, num_workers=2, collate_fn=list)

    assert before + joined(loader) == whole
    assert restarted.state_dict()["rows"] == 61
    assert joined(loader) == whole
    assert len(loader) == 13


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("kto", {}, "other rows"),
        ("sft", {"seed": 1}, "seed=0"),
        ("sft", {"shuffle": False}, "shuffle=True"),
        ("sft", {"window": 1}, "window=4"),
        ("sft", {"rank": 0, "world_size": 2}, "world_size=1"),
    ],
)
def test_a_state_from_another_order_is_refused(made, kind, options, message):
    with pytest.raises(UsageError, match=message):
        TokenStream(made(kind), **options).load_state_dict(TokenStream(made("sft")).state_dict())


def test_a_position_that_workers_hide_is_never_saved_or_resumed(made):
    stream = TokenStream(made("sft"))
    next(iter(stream))
    state, loader = stream.state_dict(), DataLoader(stream, None, num_workers=1)
    next(iter(loader))
    with pytest.raises(UsageError, match=r"stream\.loader"):
        stream.state_dict()
    stream.load_state_dict(state)
    with pytest.raises(UsageError, match=r"stream\.loader"):
        next(iter(loader))


@pytest.mark.parametrize(
    "options",
    [{"rank": 0}, {"rank": 2, "world_size": 2}, {"window": 0}, {"rank": 0, "world_size": 62}],
)
def test_ranks_and_windows_that_cannot_work_are_refused(made, options):
    with pytest.raises(UsageError):
        list(TokenStream(made("sft"), **options))
