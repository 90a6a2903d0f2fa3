import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import ROOT
from tokenloom.pipeline.output import lock
from tokenloom.transforms.storage import Storage


def test_a_second_run_is_turned_away(tmp_path):
    with (
        lock.locked(str(tmp_path / ".tokenloom/lock"), Storage()),
        pytest.raises(tokenloom.TokenloomError, match="Another run"),
    ):
        tokenloom.run(ROOT / "examples/sft.jsonl", tokenizer=GPT2, output=tmp_path)


def test_in_a_store_the_lock_of_a_silent_owner_expires(bucket, monkeypatch):
    storage, url = bucket.storage, f"{bucket.url}/lock"
    with lock.locked(url, storage) as check_first:
        with (
            pytest.raises(tokenloom.TokenloomError, match="Another run"),
            lock.locked(url, storage),
        ):
            pass
        check_first()

        later = time.time() + lock.EXPIRY_SECONDS + 1
        monkeypatch.setattr(lock, "_now", lambda: later)
        with lock.locked(url, storage) as check_second:
            check_second()
            with pytest.raises(tokenloom.TokenloomError, match="took over"):
                check_first()
    assert storage.files_under(bucket.url) == []


def test_a_late_renewal_and_release_leave_the_next_owners_lease_alone(bucket, monkeypatch):
    storage, url, write = bucket.storage, f"{bucket.url}/lock", Storage.write
    stalled, resumed, renewed = (threading.Event() for _ in range(3))

    def stall_the_first_renewal(*arguments):
        if threading.current_thread() is threading.main_thread():
            return write(*arguments)
        monkeypatch.setattr(lock, "RENEW_SECONDS", 600)
        stalled.set()
        resumed.wait(60)
        write(*arguments)
        return renewed.set()

    monkeypatch.setattr(Storage, "write", stall_the_first_renewal)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0)
    first = lock.locked(url, storage)
    check_first = first.__enter__()
    assert stalled.wait(60)
    later = time.time() + lock.EXPIRY_SECONDS + 1
    monkeypatch.setattr(lock, "_now", lambda: later)
    with lock.locked(url, storage) as check_second:
        resumed.set()
        assert renewed.wait(60)
        with pytest.raises(tokenloom.TokenloomError, match="took over"):
            check_first()
        first.__exit__(None, None, None)
        check_second()
        with pytest.raises(tokenloom.TokenloomError, match="holds"), lock.locked(url, storage):
            pass
    assert bucket.names() == []


def test_a_renewed_lease_does_not_expire(bucket, monkeypatch):
    storage, url = bucket.storage, f"{bucket.url}/lock"
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.01)
    with lock.locked(url, storage) as check:
        later = time.time() + lock.EXPIRY_SECONDS + 1
        monkeypatch.setattr(lock, "_now", lambda: later)
        while not any(str(later).encode() in storage.read(it.url) for it in leases(bucket)):
            assert time.time() < later, "it was never renewed"
        with pytest.raises(tokenloom.TokenloomError, match="holds"), lock.locked(url, storage):
            pass
        check()


def leases(bucket):
    return bucket.storage.files_under(bucket.url)


def test_of_runs_that_come_at_once_exactly_one_gets_the_lease(bucket):
    bucket.put({"lock.damaged": b"\xff"})
    all_have_tried = threading.Barrier(4, timeout=60)

    def try_to_lock(_):
        try:
            with lock.locked(f"{bucket.url}/lock", bucket.storage):
                all_have_tried.wait()
                return True
        except tokenloom.TokenloomError:
            all_have_tried.wait()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(try_to_lock, range(4))) == 1
    assert bucket.names() == []


FORKING = """
import os, sys
from tokenloom.pipeline.output.lock import locked
from tokenloom.transforms.storage import Storage

with locked(sys.argv[1], Storage()):
    if not os.fork():
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)
    if sys.argv[2] == "dies":
        os._exit(0)
"""


@pytest.mark.parametrize("parent", ["ends", "dies"])
def test_a_child_that_was_forked_during_a_run_does_not_hold_the_lock(tmp_path, parent):
    path, pipes = str(tmp_path / "lock"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKING, path, parent], cwd=ROOT, **pipes) as run:
        assert run.stdout.readline() == b"forked\n"
        assert run.wait(60) == 0
        # The child lives until its standard input is closed.
        with lock.locked(path, Storage()):
            pass
