"""Decompression that notices a cut or a corruption, in any member, and never grows in memory.

The standard library's file classes take a damaged later member for trailing garbage, and
zstandard's takes a cut-off frame for a whole one. Either would give a shorter dataset.
"""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import zstandard

from tokenloom.transforms.readers.errors import Unreadable, grows_too_large
from tokenloom.transforms.readers.settings import GIB, MIB

# zstandard cannot cap its output, and this much input gives at most 32 MiB.
_ZSTD_FEED = 1024

_Inflate = Callable[[Any, bytes], Iterator[tuple[bytes, bytes]]]


def _inflate_gzip(member: Any, data: bytes) -> Iterator[tuple[bytes, bytes]]:
    while not member.eof and (output := member.decompress(data, MIB)):
        data = member.unconsumed_tail
        yield output, b""


def _inflate_buffered(member: Any, data: bytes) -> Iterator[tuple[bytes, bytes]]:
    yield member.decompress(data, MIB), b""
    while not member.eof and not member.needs_input:
        yield member.decompress(b"", MIB), b""


def _inflate_zstd(member: Any, data: bytes) -> Iterator[tuple[bytes, bytes]]:
    for start in range(0, len(data), _ZSTD_FEED):
        end = start + _ZSTD_FEED
        output = member.decompress(data[start:end])
        yield output, data[end:] if member.eof else b""
        if member.eof:
            return


@dataclass(frozen=True)
class Compression:
    name: str
    suffixes: tuple[str, ...]
    magic: bytes  # a pattern
    open_member: Callable[[], Any]
    # Yields output, each time with any input that the member's end kept it from being given.
    inflate: _Inflate


CODECS = (
    Compression(
        "gzip", (".gz", ".gzip"), rb"\x1f\x8b", lambda: zlib.decompressobj(31), _inflate_gzip
    ),
    Compression(
        "zstd",
        (".zst", ".zstd"),
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        lambda: zstandard.ZstdDecompressor(max_window_size=2 * GIB).decompressobj(),
        _inflate_zstd,
    ),
    Compression(
        "bzip2", (".bz2",), rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.BZ2Decompressor, _inflate_buffered
    ),
    Compression("xz", (".xz",), rb"\xfd7zXZ\x00", lzma.LZMADecompressor, _inflate_buffered),
)


def find_codec(start: bytes) -> Compression | None:
    return next((codec for codec in CODECS if re.match(codec.magic, start)), None)


def decompress(blocks: Iterator[bytes], codec: Compression, allowance: int) -> Iterator[bytes]:
    size = 0
    for output in _members(blocks, codec):
        size += len(output)
        if size > allowance:
            raise grows_too_large(allowance)
        if output:
            yield output


def _members(blocks: Iterator[bytes], codec: Compression) -> Iterator[bytes]:
    member = None
    for data in blocks:
        # Tapes and xz pad with zeros between members.
        while data := data if member else data.lstrip(b"\0"):
            member = member or codec.open_member()
            held_back = b""
            try:
                for output, rest in codec.inflate(member, data):
                    held_back = rest
                    yield output
            except (OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
                raise Unreadable(
                    f"its {codec.name} data is corrupt ({error}). Copy or download it again."
                ) from None
            if not member.eof:
                break
            data, member = member.unused_data + held_back, None
    if member:
        raise Unreadable(f"its {codec.name} data is cut off. Copy or download it again.")
