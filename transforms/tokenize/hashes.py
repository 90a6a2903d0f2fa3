"""What the work across rows needs to know of the record behind each row."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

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
    prompts = map(xxhash.xxh3_64_digest, map(str.encode, map(prompt_of, records.values)))
    whole = np.frombuffer(_digests(records.values), ">u8")
    columns = (whole[0::2], whole[1::2], np.frombuffer(b"".join(prompts), ">u8"))
    owners = metadata["record"].to_numpy()
    for name, column in zip((*RECORD_HASH, PROMPT_HASH), columns, strict=True):
        metadata = metadata.append_column(name, pa.array(column.astype(np.uint64)[owners]))
    return metadata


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
                return message["content"].strip()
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


def _digests(records: Sequence[Record]) -> bytes:
    try:
        return b"".join(map(xxhash.xxh3_128_digest, map(msgspec.msgpack.Encoder().encode, records)))
    except (OverflowError, TypeError):
        return b"".join(xxhash.xxh3_128_digest(_any_bytes(record)) for record in records)


def _any_bytes(record: Record) -> bytes:
    """A tool's arguments can hold what MessagePack cannot, such as an integer of 30 digits."""
    try:
        return msgspec.msgpack.encode(record)
    except (OverflowError, TypeError):
        return ascii(record).encode()
