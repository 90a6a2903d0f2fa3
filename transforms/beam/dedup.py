"""The Beam steps that find duplicates across all units. Only keys and signatures travel, not rows.

Both take the units, and give `(unit number, the URL of a table of drops)`.
"""

from collections.abc import Callable, Iterator

import apache_beam as beam
import pyarrow as pa

from tokenloom.transforms.beam.exchange import (
    JoinWithUnits,
    NumberedTable,
    Receive,
    Send,
    buckets_for,
    hops_between,
    table_step,
)
from tokenloom.transforms.beam.steps import step
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.postprocess import dedup, near_dedup
from tokenloom.transforms.postprocess.exchange.tables import ShuffleBlock, read_table, write_table
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit

_WithBlocks = tuple[StoredUnit, list[ShuffleBlock]]
_WithPairs = tuple[StoredUnit, pa.Table]


class _FindRepeats(beam.PTransform):
    def __init__(self, settings: PostprocessSettings, units: int, records: int) -> None:
        super().__init__()
        self._settings = settings
        self._units = units
        self._records = records

    def _repeats(
        self,
        units: beam.PCollection,
        name: str,
        keys_of: Callable[[StoredUnit], pa.Table],
        keys_of_a_record: int,
    ) -> beam.PCollection:
        """Each unit that repeats a key, with its pairs as `dedup.repeats` gives them."""
        to_buckets = self._settings.exchange(f"{name}-keys")
        to_units = self._settings.exchange(f"{name}-first-occurrences")
        buckets = buckets_for(self._records * keys_of_a_record)

        def distinct(unit: StoredUnit) -> Iterator[NumberedTable]:
            yield NumberedTable(unit.number, dedup.distinct_keys(keys_of(unit), buckets))

        def first(bucket: NumberedTable) -> Iterator[NumberedTable]:
            yield NumberedTable(bucket.number, dedup.first_occurrences(bucket.table))

        def repeats(received: _WithBlocks) -> Iterator[_WithPairs]:
            unit, blocks = received
            if len(pairs := dedup.repeats(keys_of(unit), to_units.receive(blocks))):
                yield unit, pairs

        occurrences = (
            units
            | "Distinct keys" >> table_step(distinct)
            | "To buckets" >> Send(to_buckets, buckets, hops_between(self._units, buckets))
            | Receive(to_buckets)
            | "First occurrences" >> table_step(first)
            | "To units" >> Send(to_units, self._units, hops_between(buckets, self._units))
        )
        return (units, occurrences) | JoinWithUnits() | "Repeats" >> step(repeats)


class FindDuplicates(_FindRepeats):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings = self._settings

        def keys_of(unit: StoredUnit) -> pa.Table:
            return dedup.record_keys(unit, settings.metadata(unit))

        def drop(found: _WithPairs) -> Iterator[tuple[int, str]]:
            unit, pairs = found
            url = settings.url("duplicates", unit.number)
            write_table(dedup.drop_repeats(pairs, Reason.DUPLICATE), settings.storage, url)
            yield unit.number, url

        return self._repeats(units, "records", keys_of, 1) | "Drop" >> step(drop)


class FindNearDuplicates(_FindRepeats):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings, storage = self._settings, self._settings.storage
        threshold, suffix = settings.near_dedup, settings.sidecars.signatures
        assert threshold and suffix
        width = near_dedup.band_width(threshold)
        there, back = settings.exchange("requests"), settings.exchange("responses")

        def keys_of(unit: StoredUnit) -> pa.Table:
            signatures = settings.stored(unit, suffix)
            return near_dedup.band_keys(unit, settings.metadata(unit), signatures, width)

        def request(found: _WithPairs) -> Iterator[NumberedTable]:
            unit, pairs = found[0], near_dedup.distinct_pairs(found[1])
            write_table(pairs, storage, settings.url("pairs", unit.number))
            yield NumberedTable(unit.number, near_dedup.signature_requests(unit, pairs))

        def respond(received: _WithBlocks) -> Iterator[NumberedTable]:
            unit, blocks = received
            if (wanted := there.receive(blocks)) is not None:
                own = settings.stored(unit, suffix)
                yield NumberedTable(unit.number, near_dedup.signature_responses(wanted, own))

        def drop(received: _WithBlocks) -> Iterator[tuple[int, str]]:
            unit, blocks = received
            if (others := back.receive(blocks)) is not None:
                pairs = read_table(storage, settings.url("pairs", unit.number))
                own = settings.stored(unit, suffix)
                url = settings.url("near-duplicates", unit.number)
                write_table(near_dedup.near_duplicates(pairs, own, others, threshold), storage, url)
                yield unit.number, url

        requests = (
            self._repeats(units, "bands", keys_of, near_dedup.PERMUTATIONS // width)
            | "Request signatures" >> table_step(request)
            | "Send requests" >> Send(there, self._units, hops=1)
        )
        responses = (
            (units, requests)
            | "Join requests" >> JoinWithUnits()
            | "Respond" >> table_step(respond)
            | "Send responses" >> Send(back, self._units, hops=1)
        )
        return (units, responses) | "Join responses" >> JoinWithUnits() | "Drop" >> step(drop)
