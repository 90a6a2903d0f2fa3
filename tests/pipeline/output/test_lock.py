import time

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
