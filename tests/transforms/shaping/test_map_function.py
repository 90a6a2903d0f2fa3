import datetime
import subprocess
import sys
import threading

import numpy as np
import pytest

from tokenloom import UsageError
from tokenloom.transforms.core.numbers import parse_float
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.readers.format import UntypedRecord
from tokenloom.transforms.shaping import digest, shape
from tokenloom.transforms.shaping.map_function import pack_callable, pack_file, unpack
from tokenloom.transforms.storage import Storage


def mapped(function, *records, **options):
    raw = RawRecords(list(records), list(range(1, len(records) + 1)), [], len(records))
    return shape(raw, Shaping(map=pack_callable(function), **options))


def test_a_record_becomes_none_one_or_several_and_each_keeps_its_line():
    def function(record):
        return [None, {"n": 1}, [{"n": 2}, {"n": 3}], [], "text"][record["n"]]

    found = mapped(function, *({"n": n} for n in range(6)))
    assert (found.values, found.lines) == ([{"n": 1}, {"n": 2}, {"n": 3}], [2, 3, 3])
    reasons = [(1, "filtered"), (4, "filtered"), (5, "map_error"), (6, "map_error")]
    assert [(it.line, it.reason) for it in found.rejects] == reasons
    # Some versions of cloudpickle keep the file's name, and others only the function's.
    assert "function, line 26: IndexError" in found.rejects[-1].detail.replace(".py", "")


def test_map_comes_before_where_and_cells_stay_numbers():
    rows = UntypedRecord(old="10"), UntypedRecord(old="3")
    found = mapped(lambda row: {"new": row["old"]}, *rows, where="new > 9")
    assert found.values == [{"new": "10"}]


def test_results_are_what_a_reader_would_give():
    result = {1: np.int64(2), "a": np.array([0.5]), "b": np.nan, "c": datetime.date(2026, 1, 31)}
    assert mapped(lambda _: result, {}).values == [
        {"1": 2, "a": [0.5], "b": None, "c": "2026-01-31"}
    ]


def cycle(record):
    record["self"] = record
    return record


@pytest.mark.parametrize(
    "function", [lambda _: {"a": "\ud800"}, lambda _: {"a": object()}, cycle, lambda _: sys.exit(3)]
)
@pytest.mark.slow
def test_what_cannot_be_a_record_is_a_reject(function):
    assert [reject.reason for reject in mapped(function, {}).rejects] == ["map_error"]


def test_a_file_travels_with_the_modules_beside_it(tmp_path):
    packed = []
    for word in ("one", "two"):
        (tmp_path / "helper.py").write_text(f"WORD = {word!r}")
        (tmp_path / "fix.py").write_text(
            "import dataclasses\n@dataclasses.dataclass\nclass Box:\n    word: 'str'\n"
            "def fix(record):\n    from helper import WORD\n    return {'text': Box(WORD).word}"
        )
        packed += [pack_file(f"{tmp_path}/fix.py:fix", Storage()) for _ in range(2)]
    for file in tmp_path.iterdir():
        file.unlink()
    assert [unpack(it)({})["text"] for it in packed] == ["one", "one", "two", "two"]
    assert "helper" not in sys.modules


@pytest.mark.parametrize(
    ("source", "name", "said"),
    [
        ("\ndef fix(:", "fix.py:fix", "fix.py, line 2: SyntaxError"),
        ("\n\nimport nowhere", "fix.py:fix", "fix.py, line 3: ModuleNotFoundError.* own folder"),
        ("raise SystemExit(2)", "fix.py:fix", "fix.py, line 1: SystemExit"),
        ("def fix(record): pass", "fix.py:fux", "has no function fux. It has: fix"),
        ("", "fix.py", "takes FILE.py:FUNCTION"),
        ("", "other.py:fix", "cannot read .*other.py"),
    ],
)
def test_a_file_that_does_not_load_is_named(tmp_path, source, name, said):
    (tmp_path / "fix.py").write_text(source)
    with pytest.raises(UsageError, match=said):
        unpack(pack_file(f"{tmp_path}/{name}", Storage()))


def test_a_function_that_cannot_travel_is_refused():
    lock = threading.Lock()
    with pytest.raises(UsageError, match="cannot be sent"):
        pack_callable(lambda record: lock and record)


MODULE = """
import functools
@functools.cache
def letters(word):
    return 1 + letters(word[1:]) if word else 0
def function(record):
    return {"n": letters(record["w"])}
"""


@pytest.mark.slow
@pytest.mark.parametrize("start", ["from mine import function", MODULE], ids=["module", "main"])
def test_a_function_with_a_cached_helper_needs_no_file(tmp_path, start):
    (tmp_path / "mine.py").write_text(MODULE)
    script = (
        f"{start}\nfrom tokenloom.transforms.shaping.map_function import pack_callable\n"
        "print(pack_callable(function).hex())"
    )
    data = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert unpack(bytes.fromhex(data.decode()))({"w": "four"}) == {"n": 4}


def test_the_digest_tells_apart_all_that_can_give_other_rows():
    values = [1, 1.0, True, "1", b"1", None, [1], 1.5, parse_float("1.50"), 2**70, float("inf")]
    records = [*({"a": it} for it in values), UntypedRecord(a="1"), {"b": 1}]
    assert len({digest(RawRecords([it], [1], [], 1)) for it in records}) == len(records)
    text = "twice over"
    shared, apart = [text, text], [text, " ".join(text.split())]
    assert len({digest(RawRecords([{"a": it}], [1], [], 1)) for it in (shared, apart)}) == 1


@pytest.mark.parametrize(
    ("where", "user", "is_quoted"),
    [
        (None, 7, True),
        ("user != 7", 8, True),
        ("user != 7", 7, False),
        ("user != 7", "7", False),
        ("made_by_map != 7", 7, False),
    ],
)
def test_a_failure_quotes_no_record_that_where_may_drop(where, user, is_quoted):
    [reject] = mapped(
        lambda it: int(it["text"]), {"text": "Zeb", "user": user}, where=where
    ).rejects
    assert (reject.reason, "ValueError" in reject.detail) == ("map_error", True)
    assert ("Zeb" in reject.detail) == is_quoted
