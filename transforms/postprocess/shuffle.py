"""A seeded shuffle of 0..count-1 that any worker can evaluate anywhere, without a table."""

import numpy as np
import xxhash

from tokenloom.transforms.core.ragged import Ints
from tokenloom.transforms.postprocess.exchange.tables import Hashes

_ROUNDS = 8
# With fewer, the rounds mix a few positions unevenly.
_FEWEST_HALF_BITS = 4


def permuted(positions: Ints, count: int, *seed: object) -> Ints:
    """Where each position goes: a Feistel network, run again on what lands beyond `count`.

    >>> sorted(permuted(np.arange(5), 5, "any seed").tolist())
    [0, 1, 2, 3, 4]
    """
    keys = [xxhash.xxh3_64_intdigest(ascii((turn, *seed)).encode()) for turn in range(_ROUNDS)]
    half_bits = max(_FEWEST_HALF_BITS, ((count - 1).bit_length() + 1) // 2)
    result = positions.astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        result[pending] = _feistel(result[pending], half_bits, keys)
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


def scrambled(values: Hashes) -> Hashes:
    """Each bit of the result depends on every bit of the value, as in SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return (values ^ (values >> 31)).astype(np.uint64, copy=False)


def _feistel(values: Hashes, half_bits: int, keys: list[int]) -> Hashes:
    mask = np.uint64((1 << half_bits) - 1)
    left: Hashes = values >> np.uint64(half_bits)
    right: Hashes = values & mask
    for key in keys:
        left, right = right, left ^ (scrambled(right + np.uint64(key)) & mask)
    return (left << np.uint64(half_bits)) | right
