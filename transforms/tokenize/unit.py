"""Turns the records of one unit into what is stored of it: rows, rejects and statistics."""

from dataclasses import replace

from tokenloom.transforms.core.records import Records
from tokenloom.transforms.core.rows import Tokenized
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.core.statistics import Statistics
from tokenloom.transforms.tokenize.hashes import with_hashes
from tokenloom.transforms.tokenize.record_tokenizer import RecordTokenizer
from tokenloom.transforms.tokenize.trl_records import TrlRecords


def tokenize_unit(
    tokenizer: RecordTokenizer, records: Records, shaping: Shaping
) -> tuple[Tokenized, Statistics]:
    tokenized, counters = tokenizer.tokenize(records), records.counters
    tokenized = replace(tokenized, metadata=with_hashes(tokenized.metadata, records))
    if tokenizer.rules.writes_records:
        spelled = TrlRecords(tokenizer.staged, tokenizer.rules, shaping)
        tokenized = spelled.in_place_of(tokenized, records)
        counters = counters | spelled.counters
    statistics = Statistics.of(
        tokenized.metadata, tokenized.rejects, records.unused_fields, counters, records.unread
    )
    if statistics.counts.records_read != len(records.values) + len(records.rejects):
        raise RuntimeError("a record became neither a row nor a reject")
    return tokenized, statistics
