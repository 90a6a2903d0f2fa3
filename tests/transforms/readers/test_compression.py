import gzip
import json
import random

import pytest

from tests.transforms.readers.reading import COMPRESSORS, RECORDS, as_jsonl
from tokenloom.transforms.readers import Limits

TEXT = as_jsonl(RECORDS).encode()
each_codec = pytest.mark.parametrize("suffix", COMPRESSORS)


@pytest.mark.slow
@each_codec
def test_every_member_is_read_wherever_the_members_meet(folder, suffix):
    compress, generator = COMPRESSORS[suffix], random.Random(0)
    records = [{"text": generator.randbytes(300).hex()} for _ in range(400)]
    records += [{"text": "a" * 3_000_000}]
    text = as_jsonl(records).encode()
    parts = [text[:10], b"", text[10:150_000], text[150_000:]]
    data = b"".join(map(compress, parts)) + b"\0" * 8
    assert folder.clean(f"a.{suffix}", data, unit_size=50_000) == records


@pytest.mark.slow
@each_codec
def test_a_file_cut_off_anywhere_in_a_member_is_refused(folder, suffix):
    member = COMPRESSORS[suffix](TEXT)
    for size in range(1, len(member)):
        assert "cut off" in folder.refusal(f"a.jsonl.{suffix}", member[:size])
        assert "cut off" in folder.refusal(f"a.jsonl.{suffix}", member + member[:size])


@each_codec
def test_a_damaged_later_member_is_refused(folder, suffix):
    member = COMPRESSORS[suffix](TEXT)
    for position in (0, len(member) // 2):
        damaged = bytearray(member)
        damaged[position] ^= 0x55
        assert "corrupt" in folder.refusal(f"a.{suffix}", member + damaged + member)


def test_zstd_may_start_with_a_skippable_frame(folder):
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0abcd"
    assert folder.clean("a.zst", (skippable + COMPRESSORS["zst"](TEXT)) * 2) == RECORDS * 2


def test_a_file_compressed_twice_is_read(folder):
    assert folder.clean("a.gz", gzip.compress(gzip.compress(TEXT))) == RECORDS


@each_codec
def test_growth_past_the_limit_is_refused(folder, suffix):
    data = COMPRESSORS[suffix](json.dumps(RECORDS * 100).encode())
    assert "--max-decompressed-size" in folder.refusal("a", data, max_decompressed_size=10_000)


def test_a_limit_that_is_set_replaces_the_default_whatever_its_value():
    for size in 255 << 30, 256 << 30, 257 << 30:
        assert Limits(max_decompressed_size=size).allowance(file_size=1000) == size
    assert Limits().allowance(file_size=1000) == 1 << 30
    assert Limits().allowance(file_size=1 << 30) == 256 << 30


@pytest.mark.slow
def test_a_bomb_is_refused_by_default(folder):
    bomb = COMPRESSORS["zst"](b"a" * (1 << 24)) * 4096
    assert "more than 1.0" in folder.refusal("a.txt.zst", bomb, max_record_size=1 << 20)
