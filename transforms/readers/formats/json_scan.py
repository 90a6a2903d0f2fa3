"""Where JSON objects and arrays start and end, found without parsing them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.intp]

# Small enough for the masks to stay in the processor's cache.
_SLAB = 1 << 18
_BACKSLASH, _QUOTE = b'\\"'
_ESCAPES = re.compile(rb"\\*+.?", re.DOTALL)
STRING = rb'"(?:[^"\\]++|\\.)*+"'
KEY = re.compile(rb"\s*+,?\s*+(" + STRING + rb")\s*+:\s*+", re.DOTALL)
MOST_KEYS = 200
_SCALAR = re.compile(STRING + rb"|[\w.+-]+", re.DOTALL)
_FIRST_OBJECT = re.compile(rb"\[\s*\{")


@dataclass(frozen=True)
class Containers:
    """The outermost objects and arrays that are complete."""

    starts: Offsets
    ends: Offsets
    # The first bracket that closes something opened before the data. Nothing past it is looked at.
    stop: int | None


def find_containers(data: bytes) -> Containers:
    """The data starts outside any string.

    >>> found = find_containers(b'{"a": "}"}, [[]] ] {}')
    >>> found.starts.tolist(), found.ends.tolist(), found.stop
    ([0, 12], [10, 16], 17)
    """
    starts, ends = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
    offset = depth = quotes = 0
    stop = None
    while offset < len(data) and stop is None:
        end = _slab_end(data, offset)
        brackets, steps, quotes = _brackets(data[offset:end], quotes)
        brackets += offset
        depths = depth + np.cumsum(steps)
        if len(below := np.flatnonzero(depths < 0)):
            stop = int(brackets[below[0]])
            brackets, steps, depths = (each[: below[0]] for each in (brackets, steps, depths))
        starts.append(brackets[(depths == 1) & (steps == 1)])
        ends.append(brackets[depths == 0] + 1)
        offset, depth = end, depth + int(steps.sum())
    complete = np.concatenate(ends)
    return Containers(np.concatenate(starts)[: len(complete)], complete, stop)


def _slab_end(data: bytes, offset: int) -> int:
    """Never between a backslash and what it escapes."""
    escapes = _ESCAPES.match(data, min(offset + _SLAB - 1, len(data)))
    assert escapes
    return escapes.end()


def _brackets(slab: bytes, quotes_before: int) -> tuple[Offsets, Offsets, int]:
    """The brackets outside strings, +1 or -1 for each, and the count of quotes so far."""
    codes = np.frombuffer(slab, np.uint8)
    quotes = _unescaped_quotes(slab)
    # One bit tells [ from { and ] from }.
    folded = codes | 0x20
    brackets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    brackets = brackets[(np.searchsorted(quotes, brackets) + quotes_before) % 2 == 0]
    return brackets, np.where(folded[brackets] == ord("{"), 1, -1), quotes_before + len(quotes)


def _unescaped_quotes(slab: bytes) -> Offsets:
    codes = np.frombuffer(b"  " + slab, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    escaped = codes[quotes - 1] == _BACKSLASH
    if (codes[quotes[escaped] - 2] == _BACKSLASH).any():
        # Backslashes that escape each other are blanked, so that those left do escape.
        return _unescaped_quotes(slab.replace(b"\\\\", b"__"))
    unescaped: Offsets = quotes[~escaped] - 2
    return unescaped


def find_byte(data: bytes, byte: str, ignoring: int = 0) -> Offsets:
    """Every offset of a byte, comparing all but the bits in `ignoring`."""
    codes = np.frombuffer(data, np.uint8)
    found = [np.empty(0, np.intp)]
    for offset in range(0, len(codes), _SLAB):
        slab = codes[offset : offset + _SLAB]
        found.append(np.flatnonzero((slab | ignoring if ignoring else slab) == ord(byte)) + offset)
    return np.concatenate(found)


def members(data: bytes, position: int) -> Iterator[tuple[str, int]]:
    """The keys of an object, each with where its value starts, as far as the data shows them."""
    for _ in range(MOST_KEYS):
        if not (key := KEY.match(data, position)):
            return
        try:
            yield json.loads(key.group(1)), key.end()
        except ValueError:
            return
        if scalar := _SCALAR.match(data, key.end()):
            position = scalar.end()
        elif data.startswith((b"{", b"["), key.end()) and (length := _length(data, key.end())):
            position = key.end() + length
        else:
            return


def _length(data: bytes, start: int) -> int | None:
    stop = find_containers(data[start + 1 :]).stop
    return None if stop is None else stop + 2


def first_fields(data: bytes, start: int) -> tuple[str, ...]:
    """The keys of the first object in an array. Empty for any other value."""
    opening = _FIRST_OBJECT.match(data, start)
    return tuple(key for key, _ in members(data, opening.end())) if opening else ()
