"""A dict and a list in a temporary file, for what the driver knows of each unit, shard or file.

SQLite keeps half a megabyte of each in memory, so a small run writes nothing. Values are copies:
changing one that was read changes nothing here.
"""

import errno
import functools
import os
import pickle
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
_ROWS_AT_A_TIME = 500
_UPSERT = "INSERT INTO t VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """
    >>> list(batched(range(3), 2))
    [[0, 1], [2]]
    """
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class _Table:
    def __init__(self, columns: str) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        settings = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -512"
        self._database.executescript(f"{settings}; CREATE TABLE t ({columns})")

    def run(self, statement: str, *parameters: object, for_each: Any = None) -> list[Any]:
        """The rows of a statement, or none if it is run `for_each` of several parameter lists."""
        try:
            with self._lock:
                if for_each:
                    return self._database.executemany(statement, for_each).fetchall()
                return self._database.execute(statement, parameters).fetchall()
        except sqlite3.OperationalError as error:
            folder = os.environ.get("TMPDIR", "/var/tmp")
            message = f"Cannot use a temporary file ({error}). Make room, or set TMPDIR"
            raise OSError(errno.EIO, message, folder) from None

    def rows(self, columns: str) -> Iterator[list[Any]]:
        """The table's rows, in the order of insertion. The table may change meanwhile."""
        statement = f"SELECT rowid, {columns} FROM t WHERE rowid > ? ORDER BY rowid LIMIT ?"
        last = 0
        while page := self.run(statement, last, _ROWS_AT_A_TIME):
            for last, *row in page:  # noqa: B007
                yield row


class SpilledDict(MutableMapping[str, T]):
    """
    >>> sizes = SpilledDict([("b", 1), ("a", 2)])
    >>> sizes["b"] += 5
    >>> list(sizes.items())
    [('b', 6), ('a', 2)]
    """

    def __init__(self, pairs: Iterable[tuple[str, T]] = ()) -> None:
        self._table = _Table("key BLOB UNIQUE, value BLOB")
        self.extend(pairs)

    def extend(self, pairs: Iterable[tuple[str, T]]) -> None:
        """A faster `update`."""
        rows = ((_encode(key), pickle.dumps(value)) for key, value in pairs)
        for batch in batched(rows, _ROWS_AT_A_TIME):
            self._table.run(_UPSERT, for_each=batch)

    def __setitem__(self, key: str, value: T) -> None:
        self._table.run(_UPSERT, _encode(key), pickle.dumps(value))

    def __getitem__(self, key: str) -> T:
        for (value,) in self._table.run("SELECT value FROM t WHERE key = ?", _encode(key)):
            return pickle.loads(value)  # type: ignore[no-any-return]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return bool(self._table.run("SELECT 1 FROM t WHERE key = ?", _encode(str(key))))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._table.run("DELETE FROM t WHERE key = ?", _encode(key))

    def __len__(self) -> int:
        return int(self._table.run("SELECT count(*) FROM t")[0][0])

    def __iter__(self) -> Iterator[str]:
        return (_decode(key) for (key,) in self._table.rows("key"))

    def items(self) -> Iterator[tuple[str, T]]:  # type: ignore[override]
        return ((_decode(key), pickle.loads(it)) for key, it in self._table.rows("key, value"))

    def values(self) -> Iterator[T]:  # type: ignore[override]
        return (pickle.loads(it) for (it,) in self._table.rows("value"))


def spilled_set(keys: Iterable[str] = ()) -> SpilledDict[None]:
    return SpilledDict((key, None) for key in keys)


class SpilledList(Sequence[T]):
    """A list that is kept in a temporary file. It cannot change, and pickles as a plain list.
    `restore` is applied to each item it gives.

    >>> names = SpilledList([1, 0], restore=["a", "b"].__getitem__)
    >>> list(names), names[-1]
    (['b', 'a'], 'a')
    """

    def __init__(self, items: Iterable[Any], restore: Callable[[Any], T] = lambda it: it) -> None:
        table, self._length = _Table("value BLOB"), 0
        for batch in batched(([pickle.dumps(item)] for item in items), _ROWS_AT_A_TIME):
            table.run("INSERT INTO t VALUES (?)", for_each=batch)
            self._length += len(batch)

        @functools.lru_cache(_ROWS_AT_A_TIME)
        def item(index: int) -> T:
            [[value]] = table.run("SELECT value FROM t WHERE rowid = ?", index + 1)
            return restore(pickle.loads(value))

        self._table, self._restore, self._item = table, restore, item

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        found = range(self._length)[index]
        return list(map(self._item, found)) if isinstance(found, range) else self._item(found)

    def __iter__(self) -> Iterator[T]:
        return (self._restore(pickle.loads(value)) for (value,) in self._table.rows("value"))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


def _encode(key: str) -> bytes:
    """A file's name need not be UTF-8."""
    return key.encode(errors="surrogatepass")


def _decode(key: bytes) -> str:
    return key.decode(errors="surrogatepass")
