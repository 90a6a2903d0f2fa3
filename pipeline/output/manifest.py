"""manifest.json and stats.json, format version 1. A field added later must have a default."""

import re
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from tokenloom.pipeline.spilled import batched
from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.core.notices import Notice
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.statistics import Counts, Histogram, percentile
from tokenloom.transforms.images.staged import StagedProcessor
from tokenloom.transforms.writers import Format

FORMAT_VERSION = 1
_AT_A_TIME = 1000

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
    # That of a vision model.
    processor: StagedProcessor | None = None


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
    # The types of the columns, for a format whose files state none.
    features: list[dict[str, Any]] = []
    # The SHA-256 of every other file that belongs, but for the manifest itself.
    files: dict[RelativePath, str] = {}

    @property
    def holds_records(self) -> bool:
        """Whether the shards have records in place of tokens."""
        return bool(self.recipe.get("profile") == Profile.MESSAGES)

    @property
    def carried(self) -> list[str]:
        """The fields that the recipe or any source carries, each once."""
        each = self.recipe, *self.recipe["sources"].values()
        return list(dict.fromkeys(it for options in each for it in options.get("carry") or ()))

    @property
    def max_lengths(self) -> dict[str | None, int | None]:
        """The max length of each named source, and under None the recipe's."""
        shared, sources = self.recipe["max_length"], self.recipe["sources"]
        return {None: shared} | {
            name: sources[name].get("max_length") or shared for name in sources
        }

    @property
    def longest_max_length(self) -> int | None:
        """The most tokens that a row can have. None where some rows have no limit."""
        lengths = self.max_lengths.values()
        return max(filter(None, lengths)) if all(lengths) else None

    @property
    def checksums(self) -> dict[str, str]:
        return {shard.path: shard.sha256 for shard in self.shards} | self.files

    def json_pieces(self) -> Iterator[bytes]:
        """The manifest's JSON in pieces, so that a million shards are never held as text."""
        rest = to_json(msgspec.structs.replace(self, shards=[], files={}))
        files = map(dict, batched(self.files.items(), _AT_A_TIME))
        for name, batches in ("shards", batched(self.shards, _AT_A_TIME)), ("files", files):
            # Up to the opening bracket.
            end = rest.index(key := f'\n "{name}": '.encode()) + len(key) + 1
            yield rest[:end]
            rest, comma = rest[end:], b""
            for batch in batches:
                yield comma + b"\n" + b"\n".join(to_json({name: batch}).splitlines()[2:-2])
                comma = b","
            yield b"\n " if comma else b""
        yield rest

    def datasets_config(self, prefix: str = "") -> str:
        """The YAML that tells `datasets` the files of each split, with `prefix` before them."""
        import yaml

        splits = list(dict.fromkeys(shard.split for shard in self.shards))
        files = [{"split": split, "path": [number]} for number, split in enumerate(splits)]
        types = {"dataset_info": {"features": self.features}} if self.features else {}
        config = {"configs": [{"config_name": "default", "data_files": files}], **types}

        def paths(placeholder: re.Match[str]) -> str:
            # With a glob here, `datasets` would serve an earlier output's rows from its cache.
            split = splits[int(placeholder[2])]
            each = (prefix + shard.path for shard in self.shards if shard.split == split)
            # PyYAML takes two kilobytes for each item of a list.
            lists = (yaml.safe_dump(batch) for batch in batched(each, _AT_A_TIME))
            return "".join(textwrap.indent(it, placeholder[1]) for it in lists)

        return re.sub(r"(?m)(?<=path:\n)^( +)- (\d+)\n", paths, yaml.safe_dump(config))

    def first_row(self, shard: int) -> int:
        """The index in its split of the first row of the shard at this position."""
        split = self.shards[shard].split
        return sum(it.rows for it in self.shards[:shard] if it.split == split)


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
    # In a mix: how much it holds for training, in those units, and how often its most used record
    # is used.
    available: int | None = None
    repeats: int | None = None
    # Of a named source. The length is before cutting.
    p95_length: int | None = None
    unused_fields: list[str] = []

    @property
    def usable_records(self) -> int:
        """The distinct records that it has before a limit or the mix samples or repeats them."""
        return self.records_kept + self.rejected.get(Reason.SAMPLED_OUT, 0)


class OutputStats(Counts, kw_only=True):
    """The content of stats.json.

    With packing, `rows_written` counts packed rows, and everything else the examples in them.
    """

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
