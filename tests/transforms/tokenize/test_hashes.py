import pyarrow as pa
import xxhash

from tokenloom.transforms.core.records import Completion, Conversation, Judged, Pair, Records
from tokenloom.transforms.tokenize.hashes import PROMPT_HASH, RECORD_HASH, with_hashes


def hashes(records, columns):
    metadata = with_hashes(pa.table({"record": range(len(records))}), Records(records, []))
    return list(zip(*(metadata[name].to_pylist() for name in columns), strict=True))


def calling(number):
    call = {"type": "function", "function": {"name": "f", "arguments": {"n": number}}}
    return Conversation([{"role": "assistant", "content": "", "tool_calls": [call]}])


def test_a_record_hash_covers_labels_order_and_boundaries_but_not_its_neighbours():
    a, b = Completion("ab", "c"), Completion("a", "bc")
    records = [a, b, Pair(a, b), Pair(b, a), Judged(a, True), Judged(a, False)]
    beside_huge_numbers = hashes([*records, calling(10**30), calling(10**31)], RECORD_HASH)
    assert len(set(beside_huge_numbers)) == 8
    assert beside_huge_numbers[:6] == hashes(records, RECORD_HASH)


def test_the_prompt_hash_is_the_same_in_every_task_and_pinned_for_later_releases():
    chat = Conversation([{"role": "user", "content": "Why?"}])
    records = [Completion("Why? ", "So."), chat, Pair(chat, chat), Judged(chat, True)]
    assert set(hashes(records, [PROMPT_HASH])) == {(xxhash.xxh3_64_intdigest(b"Why?"),)}
