import gzip

import pytest

from tests.transforms.readers.reading import RECORDS, WRITERS, as_jsonl, many
from tokenloom.transforms.readers import Limits, spread, stream

NUMBERED = [{"prompt": f"{number:01000}", "completion": "a"} for number in range(2000)]


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_head_reads_only_the_start(folder, requests, name):
    records = many(8000)
    data = WRITERS[name](records)
    assert folder.head(name, data, 100).values == records[:100]
    assert sum(requests) < len(data) * 0.6


def test_head_counts_rejects_and_gives_true_lines(folder):
    text = "\n" * 70_000 + as_jsonl(RECORDS[:1]) + "broken\n" + as_jsonl(RECORDS) + "broken\n"
    found = folder.head("a.jsonl", text, 3)
    assert (found.lines, [each.line for each in found.rejects]) == ([70_001, 70_003], [70_002])


@pytest.mark.parametrize(("name", "first"), [("a.jsonl", 1), ("a.csv", 2), ("a.parquet", 1)])
def test_a_stream_gives_every_record_with_its_line(folder, name, first):
    file = folder.save(name, WRITERS[name](NUMBERED[:300]))
    pieces = list(stream(file, folder.storage, Limits()))
    assert len(pieces) > 3
    found = [pair for it in pieces for pair in zip(it.lines, it.values, strict=True)]
    assert found == list(enumerate(NUMBERED[:300], first))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet", "groups.parquet"])
def test_a_spread_has_records_from_every_part(folder, name):
    data = WRITERS[name.removesuffix(".gz")](NUMBERED)
    file = folder.save(name, gzip.compress(data, 1) if name.endswith(".gz") else data)
    pieces = list(spread(file, folder.storage, Limits(), places=8))
    numbers = [int(value["prompt"]) for piece in pieces for value in piece.values]
    assert (len(pieces), numbers[0], numbers[-1]) == (8, 0, 1999)
    assert {number // 500 for number in numbers} == {0, 1, 2, 3}
    assert not any(piece.rejects for piece in pieces)
