"""Near deduplication by MinHash and locality-sensitive hashing.

Each band of a record's signature is a key for `dedup`, which pairs the record with the first one
that has the same band. The unit then requests that record's signature, and compares the two.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tokenloom.transforms.core.ragged import offsets_of
from tokenloom.transforms.core.records import Record
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.images.messages import images_of
from tokenloom.transforms.postprocess.dedup import drop_repeats
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER, run_starts
from tokenloom.transforms.postprocess.settings import StoredUnit, unit_and_record
from tokenloom.transforms.postprocess.shuffle import scrambled
from tokenloom.transforms.postprocess.sidecars.ngrams import hashed_batches

PERMUTATIONS = 128
SHINGLE_WORDS = 3
# The chance that a pair right at the threshold shares a band.
_LEAST_RECALL = 0.95
_PAIRS_AT_A_TIME = 1 << 16


def signatures_of(records: Sequence[Record]) -> pa.Table:
    """The low 16 bits of each minimum are kept. A record without words has all zeros."""
    from rensa import RMinHash

    signatures = np.zeros((len(records), PERMUTATIONS), np.uint16)
    for start, hashed in hashed_batches(records, with_system=False):
        shingles, owners = hashed.grams_or_whole(SHINGLE_WORDS)
        worded, counts = np.unique(owners, return_counts=True)
        for first in range(0, len(worded), 4096):
            part = slice(first, first + 4096)
            offsets = offsets_of(counts)[first : part.stop + 1]
            matrix = RMinHash.digest_matrix_from_flat_token_hashes(
                shingles[offsets[0] : offsets[-1]], (offsets - offsets[0]).tolist(), PERMUTATIONS, 0
            )
            signatures[start + worded[part]] = np.array(matrix.to_rows(), np.uint32)
    for position, record in enumerate(records):
        if images := images_of(record):
            # Then the same words about other images agree in no band.
            seed = np.uint64(xxhash.xxh3_64_intdigest(ascii(images).encode()))
            signatures[position] ^= scrambled(
                np.arange(PERMUTATIONS, dtype=np.uint64) ^ seed
            ).astype(np.uint16)
    lists = pa.FixedSizeListArray.from_arrays(signatures.ravel(), PERMUTATIONS)
    return pa.table({"signature": lists})


def band_width(threshold: float) -> int:
    """The MinHash values in a band: the most that still find pairs at the threshold, since wider
    bands bring fewer false ones.

    >>> band_width(0.8), band_width(0.5)
    (7, 3)
    """
    widths = range(PERMUTATIONS, 1, -1)
    missed = {width: (1 - threshold**width) ** (PERMUTATIONS // width) for width in widths}
    return next((width for width in widths if missed[width] <= 1 - _LEAST_RECALL), 1)


def band_keys(unit: StoredUnit, metadata: pa.Table, signatures: pa.Table, width: int) -> pa.Table:
    """A table of keys for `dedup`, with one key for each band of each record."""
    records = metadata["record"].to_numpy()
    matrix = _matrix(signatures)
    rows = np.flatnonzero(run_starts(records) & (matrix.max(axis=1)[records] > 0))
    count = PERMUTATIONS // width
    bands = matrix[records[rows], : count * width].reshape(len(rows), count, width)
    numbers = np.tile(np.arange(count, dtype=np.uint64), len(rows))
    hashes = scrambled(numbers)
    for place in range(width):
        hashes = scrambled(hashes + bands[:, :, place].ravel())
    return pa.table(
        {
            "high": numbers.astype(np.uint8),
            "low": hashes,
            "id": np.repeat(unit.ids_of(records[rows]), count),
            "line": np.repeat(metadata["line"].to_numpy()[rows], count),
        }
    )


def distinct_pairs(pairs: pa.Table) -> pa.Table:
    """Each pair once, although two records can share many bands."""
    pairs = pairs.sort_by([("id", "ascending"), ("first_id", "ascending")])
    return pairs.filter(run_starts(pairs["id"].to_numpy(), pairs["first_id"].to_numpy()))


def signature_requests(unit: StoredUnit, pairs: pa.Table) -> pa.Table:
    """Addressed to the units that have the earlier record of each pair."""
    wanted = np.unique(pairs["first_id"].to_numpy())
    requester = np.full(len(wanted), unit.number)
    return pa.table({"id": wanted, "requester": requester, RECEIVER: unit_and_record(wanted)[0]})


def signature_responses(requests: pa.Table, signatures: pa.Table) -> pa.Table:
    _, records = unit_and_record(requests["id"].to_numpy())
    wanted = signatures["signature"].take(records)
    return pa.table({"id": requests["id"], "signature": wanted, RECEIVER: requests["requester"]})


def near_duplicates(
    pairs: pa.Table, signatures: pa.Table, responses: pa.Table, threshold: float
) -> pa.Table:
    """A table of drops, the earliest match of each record first. The measure is a percentage."""
    responses = responses.sort_by("id")
    own, others = _matrix(signatures), _matrix(responses)
    _, records = unit_and_record(pairs["id"].to_numpy())
    earlier = np.searchsorted(responses["id"].to_numpy(), pairs["first_id"].to_numpy())
    similarity = np.empty(len(pairs))
    for start in range(0, len(pairs), _PAIRS_AT_A_TIME):
        part = slice(start, start + _PAIRS_AT_A_TIME)
        similarity[part] = (own[records[part]] == others[earlier[part]]).mean(axis=1)
    is_near = similarity >= threshold
    percent = np.rint(100 * similarity[is_near]).astype(np.int64)
    return drop_repeats(pairs.filter(is_near), Reason.NEAR_DUPLICATE, percent)


def _matrix(table: pa.Table) -> NDArray[Any]:
    values: NDArray[Any] = table["signature"].combine_chunks().flatten().to_numpy()
    return values.reshape(-1, PERMUTATIONS)
