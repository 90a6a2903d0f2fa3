"""The rows and rejects that the report shows. They are few, however large the output is."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, zip_longest

from markupsafe import Markup

from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.manifest import Manifest
from tokenloom.pipeline.preview.rows import SIDES, TokenKind, describe_row
from tokenloom.pipeline.preview.stored import first_rows
from tokenloom.pipeline.preview.tokens import TokenRun, Vocabulary
from tokenloom.transforms.core.media import data_url
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.images.checks import thumbnail
from tokenloom.transforms.storage import Storage

_ROWS = 3
_MOST_PARTS = 3
_MOST_RUNS = 8
_MOST_SPELLED = {TokenKind.TRAINED: 150, TokenKind.MASKED: 150, TokenKind.PADDING: 0}
_MOST_IMAGES, _SHARDS_FOR_IMAGES, _THUMBNAIL_SIDE = 12, 4, 160
_EXAMPLES_OF_A_REASON = 3
_MOST_REJECTS_READ = 2000


@dataclass(frozen=True)
class SamplePart:
    # Empty where the row has no other part.
    name: str
    is_side: bool
    runs: list[TokenRun]
    omitted_tokens: int


@dataclass(frozen=True)
class SampleRow:
    facts: str
    parts: list[SamplePart]
    omitted_parts: int


def sample_rows(
    manifest: Manifest, draft: Draft, vocabulary: Vocabulary, storage: Storage
) -> list[SampleRow]:
    samples = []
    for row in first_rows(
        manifest, manifest.shards[0], storage, draft.shards[0].url, _ROWS, vocabulary
    ):
        parts = []
        for part in row.parts[:_MOST_PARTS]:
            runs = list(islice(vocabulary.runs(part, _MOST_SPELLED), _MOST_RUNS))
            shown = sum(run.length for run in runs)
            name = part.name if len(row.parts) > 1 else ""
            parts.append(SamplePart(name, name in SIDES, runs, len(part.ids) - shown))
        samples.append(SampleRow(describe_row(row), parts, len(row.parts) - len(parts)))
    return samples


def sample_images(
    manifest: Manifest, draft: Draft, vocabulary: Vocabulary, storage: Storage
) -> list[tuple[Markup, str]]:
    """A thumbnail's address and a caption, for images from the start of a few shards."""
    if not draft.stats.images:
        return []
    shards = list(zip(manifest.shards, draft.shards, strict=True))
    shards = shards[:: -(-len(shards) // _SHARDS_FOR_IMAGES)]
    found = (
        first_rows(manifest, shard, storage, drafted.url, _MOST_IMAGES, vocabulary)
        for shard, drafted in shards
    )
    of_shards = [[it for row in rows for part in row.parts for it in part.images] for rows in found]
    in_turn = {it.data: it for each in zip_longest(*of_shards) for it in each if it}
    return [
        (Markup(data_url(thumbnail(it.data, _THUMBNAIL_SIDE))), str(it))
        for it in islice(in_turn.values(), _MOST_IMAGES)
    ]


def reject_examples(counts: dict[str, int], rejects: Iterable[Reject]) -> dict[str, list[Reject]]:
    """A few rejects of each reason, from the start of the rejects. A late reason gets none."""
    examples: dict[str, list[Reject]] = {reason: [] for reason in counts}
    wanted = sum(min(count, _EXAMPLES_OF_A_REASON) for count in counts.values())
    for reject in islice(rejects, _MOST_REJECTS_READ if wanted else 0):
        if len(found := examples.setdefault(reject.reason, [])) < _EXAMPLES_OF_A_REASON:
            found.append(reject)
            if not (wanted := wanted - 1):
                break
    return examples
