import gzip
import random

import pytest

from tests.transforms.readers.reading import WRITERS, as_jsonl
from tokenloom.transforms.readers import cuts
from tokenloom.transforms.readers.settings import MIB

UNIT = 20_000
FILES = {
    **{name: WRITERS[name] for name in ("a.jsonl", "a.csv", "pretty.json")},
    "a.txt": lambda records: "".join(f"{it['prompt']}\n" for it in records).encode(),
    "a.jsonl.gz": lambda records: gzip.compress(WRITERS["a.jsonl"](records), 1),
}


def some(count, seed=0, longest=100):
    generator = random.Random(seed)
    texts = (generator.randbytes(generator.randrange(5, longest)).hex() for _ in range(count))
    return [{"prompt": text, "completion": "a"} for text in texts]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("seed", range(3))
def test_a_line_inserted_or_deleted_changes_one_or_two_units(folder, name, seed):
    records = some(2500, seed)
    before = folder.digests(name, FILES[name](records), unit_size=UNIT)
    assert len(before) > 10
    at = random.Random(seed).randrange(1000)
    for edit in [*records[:at], *some(1, 9), *records[at:]], records[:at] + records[at + 1 :]:
        after = folder.digests(name, FILES[name](edit), unit_size=UNIT)
        assert 1 <= len(set(after) - set(before)) <= 2


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("records", [some(2000), some(1) * 2000], ids=["distinct", "equal"])
def test_units_are_of_about_one_size(folder, name, records):
    *units, last = folder.split(folder.save(name, FILES[name](records)), unit_size=UNIT)
    assert units
    assert all(0.75 * UNIT <= unit.size <= 1.25 * UNIT for unit in units)
    assert last.size <= 1.25 * UNIT


@pytest.mark.slow
def test_a_plain_file_is_cut_without_reading_much_of_it(folder, requests):
    data = as_jsonl(some(1000, longest=1000)).encode() * 40
    assert len(folder.split(folder.save("a.jsonl", data))) == 3
    assert sum(requests) < 2.5 * MIB


@pytest.mark.slow
def test_the_sections_of_a_large_file_lose_no_line_and_survive_an_insertion(folder, monkeypatch):
    monkeypatch.setattr(cuts, "_SECTION", 1)
    records = some(12_000, longest=6)
    assert len(as_jsonl(records)) > 2 * 64 * 4000
    result = folder.read("a.jsonl", as_jsonl(records), unit_size=4000)
    assert (result.values, result.lines) == (records, list(range(1, len(records) + 1)))
    before = folder.digests("a.jsonl", as_jsonl(records), unit_size=4000)
    after = folder.digests("a.jsonl", as_jsonl([records[9], *records]), unit_size=4000)
    assert len(set(after) - set(before)) <= 2
