"""Finds duplicates across all units. Only keys and signatures travel, never rows.

Both transforms take the units, and give `(unit number, the URL of verdicts on its records)`.
"""

from collections.abc import Callable, Iterator

import apache_beam as beam
import pyarrow as pa

from tokenloom.transforms.beam.exchange import ByUnit, Load, Receive, Send, hops_between, loading
from tokenloom.transforms.beam.steps import step
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.postprocess import dedup, near_dedup
from tokenloom.transforms.postprocess.exchange.tables import Piece, read_table, write_table
from tokenloom.transforms.postprocess.settings import PostprocessSettings, StoredUnit

_KEYS_IN_A_BUCKET = 250_000
_Mail = tuple[StoredUnit, list[Piece]]


class _Search(beam.PTransform):
    def __init__(self, settings: PostprocessSettings, units: int, records: int) -> None:
        super().__init__()
        self._settings = settings
        self._units = units
        self._records = records

    def _pairs(
        self,
        units: beam.PCollection,
        name: str,
        keys_of: Callable[[StoredUnit], pa.Table],
        keys_of_a_record: int,
    ) -> beam.PCollection:
        """Each unit that has any, with the records that are not the first to have a key."""
        there, back = (self._settings.post(f"{name}-{way}") for way in ("offers", "answers"))
        buckets = 1 + self._records * keys_of_a_record // _KEYS_IN_A_BUCKET

        def offer(unit: StoredUnit) -> Iterator[Load]:
            yield Load(unit.number, dedup.offers(keys_of(unit), buckets))

        def answer(bucket: Load) -> Iterator[Load]:
            yield Load(bucket.number, dedup.answers(bucket.table))

        def resolve(mail: _Mail) -> Iterator[tuple[StoredUnit, pa.Table]]:
            unit, pieces = mail
            if len(pairs := dedup.resolve(keys_of(unit), back.receive(pieces))):
                yield unit, pairs

        answers = (
            units
            | "Offer" >> loading(offer)
            | "Send offers" >> Send(there, buckets, hops_between(self._units, buckets))
            | Receive(there)
            | "Answer" >> loading(answer)
            | "Send answers" >> Send(back, self._units, hops_between(buckets, self._units))
        )
        return (units, answers) | "Answers" >> ByUnit() | "Resolve" >> step(resolve)


class FindDuplicates(_Search):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings = self._settings

        def keys_of(unit: StoredUnit) -> pa.Table:
            return dedup.record_keys(unit, settings.metadata(unit))

        def judge(found: tuple[StoredUnit, pa.Table]) -> Iterator[tuple[int, str]]:
            unit, pairs = found
            url = settings.url("duplicates", unit.number)
            write_table(dedup.verdicts_on_later(pairs, Reason.DUPLICATE), settings.storage, url)
            yield unit.number, url

        return self._pairs(units, "records", keys_of, 1) | "Judge" >> step(judge)


class FindNearDuplicates(_Search):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        settings, storage = self._settings, self._settings.storage
        threshold, kind = settings.near_dedup, settings.sidecars.signatures
        assert threshold and kind
        width = near_dedup.band_width(threshold)
        there, back = settings.post("questions"), settings.post("replies")

        def keys_of(unit: StoredUnit) -> pa.Table:
            signatures = settings.stored(unit, kind)
            return near_dedup.band_keys(unit, settings.metadata(unit), signatures, width)

        def ask(found: tuple[StoredUnit, pa.Table]) -> Iterator[Load]:
            unit, pairs = found[0], near_dedup.distinct_pairs(found[1])
            write_table(pairs, storage, settings.url("pairs", unit.number))
            yield Load(unit.number, near_dedup.questions(unit, pairs))

        def reply(mail: _Mail) -> Iterator[Load]:
            unit, pieces = mail
            if (asked := there.receive(pieces)) is not None:
                yield Load(unit.number, near_dedup.replies(asked, settings.stored(unit, kind)))

        def judge(mail: _Mail) -> Iterator[tuple[int, str]]:
            unit, pieces = mail
            if (replied := back.receive(pieces)) is not None:
                pairs = read_table(storage, settings.url("pairs", unit.number))
                own = settings.stored(unit, kind)
                url = settings.url("near-duplicates", unit.number)
                write_table(
                    near_dedup.near_duplicates(pairs, own, replied, threshold), storage, url
                )
                yield unit.number, url

        pairs = self._pairs(units, "bands", keys_of, near_dedup.PERMUTATIONS // width)
        questions = (
            pairs | "Ask" >> loading(ask) | "Send questions" >> Send(there, self._units, hops=1)
        )
        replies = (
            (units, questions)
            | "Questions" >> ByUnit()
            | "Reply" >> loading(reply)
            | "Send replies" >> Send(back, self._units, hops=1)
        )
        return (units, replies) | "Replies" >> ByUnit() | "Judge" >> step(judge)
