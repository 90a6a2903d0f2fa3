"""The files that describe an output, and let `datasets` open it."""

import posixpath

import yaml

from tokenloom.pipeline.output.draft import Draft
from tokenloom.pipeline.output.folder import CARD, STATS, TOKENIZER
from tokenloom.pipeline.output.manifest import Manifest, OutputStats, Shard, to_json
from tokenloom.pipeline.report.page import render_report
from tokenloom.pipeline.report.summary import REPORT
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage, join
from tokenloom.transforms.writers import WRITERS


def documents(
    manifest: Manifest,
    draft: Draft,
    earlier: OutputStats | None,
    staged: StagedTokenizer,
    storage: Storage,
) -> dict[str, bytes]:
    """By path. The manifest does not list its `files` yet."""
    splits: dict[str, list[Shard]] = {}
    for shard in manifest.shards:
        splits.setdefault(shard.split, []).append(shard)
    names = {
        split: [(posixpath.basename(shard.path), shard.sha256) for shard in shards]
        for split, shards in splits.items()
    }
    return {
        # First, so that a reader who checks it learns of a run that has begun to replace files.
        STATS: to_json(draft.stats),
        **{f"{TOKENIZER}/{name}": storage.read(join(staged.folder, name)) for name in staged.files},
        **{path: to_json(it) for path, it in WRITERS[manifest.format].index_files(names).items()},
        CARD: _card(manifest, draft.stats, splits).encode(),
        REPORT: render_report(manifest, draft, earlier, staged, storage).encode(),
    }


def _card(manifest: Manifest, stats: OutputStats, splits: dict[str, list[Shard]]) -> str:
    # With a glob here, `datasets` would serve an earlier output's rows from its cache.
    files = [{"split": name, "path": [s.path for s in shards]} for name, shards in splits.items()]
    header = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]})
    opener = WRITERS[manifest.format].datasets_loader
    return (
        f"---\n{header}---\n\n"
        f"# Token shards for {manifest.task}\n\n"
        f"{stats.rows_written:,} rows and {stats.tokens:,} tokens, made by tokenloom. "
        f"`datasets.{opener}(FOLDER)` opens them.\n\n"
        "The ids belong to the tokenizer in `tokenizer/`. `manifest.json` lists the shards and "
        "every option, `stats.json` the lengths, and `rejects/` any record that was left out. "
        "`report.html` shows all that in a browser.\n"
    )
