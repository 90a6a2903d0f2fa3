"""Hashes of each row's record and prompt, by which rows are deduplicated, split and compared."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from tokenloom.transforms.core.ragged import Array
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Judged,
    Pair,
    Prompt,
    Ranking,
    Record,
    Records,
)

# The two halves of a record's hash. Ten billion records would collide in 64 bits.
RECORD_HASH = ("record_hash_high", "record_hash_low")
PROMPT_HASH = "prompt_hash"


def with_hashes(metadata: pa.Table, records: Records) -> pa.Table:
    """The metadata, and hashes of each row's uncut record and of its prompt."""
    of_rows = hash_records(records.values)[metadata["record"].to_numpy()].T
    for name, column in zip((*RECORD_HASH, PROMPT_HASH), of_rows, strict=True):
        metadata = metadata.append_column(name, pa.array(np.ascontiguousarray(column)))
    return metadata


def hash_records(records: Sequence[Record]) -> Array:
    """For each record, the two halves of its hash and then the hash of its prompt."""
    packed, prompts = map(_packed, records), map(str.encode, map(prompt_of, records))
    whole = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, packed)), ">u8")
    asked = np.frombuffer(b"".join(map(xxhash.xxh3_64_digest, prompts)), ">u8")
    return np.column_stack([whole.reshape(-1, 2), asked]).astype(np.uint64)


def prompt_of(record: Record) -> str:
    """What was asked first, whatever the layout, or else the text.

    Later turns do not count, so a chat and its continuation have the same prompt.

    >>> chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    >>> prompt_of(Conversation(chat)), prompt_of(Completion("Why? ", "Because."))
    ('Why?', 'Why?')
    """
    if isinstance(record, Conversation):
        for message in record.messages:
            if message["role"] == "user":
                return message["content"].strip() + "".join(map(repr, message.get("media", ())))
        return record.messages[-1]["content"].strip()
    if isinstance(record, Completion):
        return record.prompt.strip() or record.answer.strip()
    if isinstance(record, Pair):
        return prompt_of(record.chosen)
    if isinstance(record, Ranking):
        return prompt_of(record.pairs[0])
    if isinstance(record, Prompt):
        request = record.request
        return request.strip() if isinstance(request, str) else prompt_of(request)
    if isinstance(record, Judged):
        return prompt_of(record.example)
    return record.text.strip()


def _packed(record: Record) -> bytes:
    """A record as bytes to hash.

    A tool's arguments can hold what MessagePack cannot, such as an integer of 30 digits. An image
    goes the same way, and is spelled by the hash of its bytes.
    """
    try:
        return msgspec.msgpack.encode(record)
    except (OverflowError, TypeError):
        return ascii(record).encode()
