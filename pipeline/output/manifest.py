"""manifest.json and stats.json, format version 1. A field added later must have a default."""

from typing import Annotated, Any

import msgspec

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.notices import Notice
from tokenloom.transforms.core.statistics import Counts, Histogram, percentile
from tokenloom.transforms.writers import Format

FORMAT_VERSION = 1

# Paths from a manifest get deleted and read, so none may lead out of its folder.
RelativePath = Annotated[str, msgspec.Meta(pattern=r"^(?!/)(?!(.*/)?\.\.(/|$))[^\\\n]+$")]


class Shard(msgspec.Struct, frozen=True, kw_only=True):
    path: RelativePath
    split: str
    rows: int
    size: int
    sha256: str


class TokenizerInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    fingerprint: str
    vocabulary_fingerprint: str
    template_fingerprint: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    pad_is_eos_fallback: bool
    model_max_length: int | None
    template_is_built_in: bool


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    task: Task
    format: Format
    tokenizer: TokenizerInfo
    encoder: str
    # The id of each string label, in classify.
    labels: dict[str, int] = {}
    recipe: dict[str, Any]
    # Covers the input's content and every option that shapes the output.
    fingerprint: str
    # The name of its folder, where `refresh` made it.
    version: str | None = None
    shards: list[Shard]
    # The SHA-256 of every other file that belongs, but for the manifest itself.
    files: dict[RelativePath, str] = {}

    @property
    def checksums(self) -> dict[str, str]:
        return {shard.path: shard.sha256 for shard in self.shards} | self.files


class Lengths(msgspec.Struct, frozen=True):
    min: int
    mean: float
    p50: int
    p90: int
    p95: int
    p99: int
    max: int
    histogram: Histogram

    @classmethod
    def of(cls, histogram: Histogram) -> "Lengths":
        total = sum(length * rows for length, rows in histogram.items())
        p50, p90, p95, p99 = (percentile(histogram, percent) for percent in (50, 90, 95, 99))
        return cls(
            min=min(histogram, default=0),
            mean=total / (sum(histogram.values()) or 1),
            p50=p50,
            p90=p90,
            p95=p95,
            p99=p99,
            max=max(histogram, default=0),
            histogram=dict(sorted(histogram.items())),
        )


class SourceStats(Counts, kw_only=True):
    # In a mix, as shares of the recipe's `mix_by`.
    asked_share: float | None = None
    achieved_share: float | None = None


class OutputStats(Counts, kw_only=True):
    """With packing, `rows_written` counts packed rows, and everything else the examples in them."""

    lengths: dict[str, Lengths]
    # Rows by label, in classify and kto.
    labels: dict[str, int] = {}
    splits: dict[str, int] = {}
    # For each split, how many distinct prompts it shares with each earlier one.
    shared_prompts: dict[str, dict[str, int]] = {}
    sources: dict[str, SourceStats] = {}
    unused_fields: list[str] = []
    # The share of a packed row's slots that hold a token.
    packing_fill: float | None = None
    notices: list[Notice] = []

    @property
    def examples(self) -> int:
        return sum(self.lengths["after"].histogram.values())

    @property
    def truncated_share(self) -> float:
        return self.truncated / (self.examples or 1)


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"
