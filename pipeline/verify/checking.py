"""Runs every check of an output: documents, model, shards, counts and stray files."""

from collections import Counter
from collections.abc import Iterator

from tokenloom.pipeline.output.folder import MANIFEST, STATS, Output
from tokenloom.pipeline.output.manifest import Manifest, OutputStats
from tokenloom.pipeline.verify.files import ShardChecker, check_documents, check_for_strays
from tokenloom.pipeline.verify.model import compare_with_model
from tokenloom.pipeline.verify.verdict import Problem, Verdict
from tokenloom.transforms.core.errors import TokenloomError, describe
from tokenloom.transforms.encoders.staged import StagedTokenizer


def verify(output: Output, model: StagedTokenizer | None = None) -> Verdict:
    documents = list(check_documents(output))
    stats = None if any(problem.file == STATS for problem in documents) else output.stats()
    verdict = compare_with_model(output, stats, model) if model else Verdict()
    checker = ShardChecker(output)
    of_shards = [problem for shard in output.manifest.shards for problem in checker.check(shard)]
    verdict.problems += [*of_shards, *documents]
    if stats:
        # A faulty shard has been named already, and its tokens could not all be counted.
        tokens = stats.tokens if of_shards or output.manifest.holds_records else checker.tokens
        verdict.problems += _check_counts(output.manifest, stats, tokens)
    try:
        verdict.problems += check_for_strays(output)
    except (OSError, TokenloomError) as error:
        verdict.notes.append(f"Extra shards were not looked for. {describe(error)}")
    return verdict


def _check_counts(manifest: Manifest, stats: OutputStats, tokens: int) -> Iterator[Problem]:
    splits: Counter[str] = Counter()
    for shard in manifest.shards:
        splits[shard.split] += shard.rows
    accounted = stats.records_kept + sum(stats.rejected.values())
    listed = f"the shards in {MANIFEST} have"
    counts = [
        ("rows", stats.rows_written, listed, splits.total()),
        *((f"{name} rows", rows, listed, splits[name]) for name, rows in stats.splits.items()),
        ("tokens", stats.tokens, "the shards have", tokens),
        ("records read", stats.records_read, "those kept and rejected are", accounted),
    ]
    for what, stated, where, found in counts:
        if stated != found:
            yield Problem(
                "wrong_count", STATS, f"It counts {stated:,} {what}, and {where} {found:,}."
            )
