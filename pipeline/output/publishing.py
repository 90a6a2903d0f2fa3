"""Turns a draft into the output: shards first, and the manifest or LATEST last."""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Iterable

import msgspec
import yaml

from tokenloom.pipeline.options.loading import recorded
from tokenloom.pipeline.options.recipe import Recipe, declarations
from tokenloom.pipeline.output.draft import Draft, write_rejects
from tokenloom.pipeline.output.folder import (
    CARD,
    LATEST,
    MANIFEST,
    REJECTS,
    STATS,
    TOKENIZER,
    Output,
)
from tokenloom.pipeline.output.gates import objections
from tokenloom.pipeline.output.manifest import Manifest, OutputStats, Shard, TokenizerInfo, to_json
from tokenloom.pipeline.output.origins import ORIGINS_INDEX, Origins, origins_urls
from tokenloom.pipeline.output.versions import Marks, expired_files, next_version
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.report.page import render_report
from tokenloom.pipeline.report.summary import REPORT
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.units import TRAIN
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage, join, redact
from tokenloom.transforms.writers import WRITERS, Format


def up_to_date(units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Output | None:
    """The current output, if this run would only make it again, or one that was rolled back."""
    workspace.check_lock()
    stays = rolled_back_as(units, plan, workspace) or _is_current(units, plan, workspace)
    return workspace.previous if stays else None


def rolled_back_as(units: TokenizedUnits, plan: Plan, workspace: Workspace) -> str | None:
    """The rolled-back version that this run would make again, if there is one."""
    if not (workspace.versioned and workspace.previous):
        return None
    refused = {known: name for name, known in Marks.read(workspace).rolled_back.items()}
    refused.pop(workspace.previous.manifest.fingerprint, None)
    return refused.get(_fingerprint(units, plan)) if refused else None


def publish(draft: Draft, units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Output:
    version = next_version(workspace) if workspace.versioned else None
    manifest = manifest_of(draft, units, plan, version)
    manifest, urls = _stage(manifest, draft, units, plan, workspace)
    if version:
        urls = {f"{version}/{path}": url for path, url in urls.items()}
        urls[LATEST] = workspace.stage(LATEST, f"{version}\n".encode())
        stale = expired_files(workspace, plan.recipe.keep - 1) if plan.recipe.keep else []
    else:
        stale = sorted(_replaceable_files(workspace, urls) - set(urls))
        for path in workspace.intact(manifest.checksums):
            del urls[path]
    workspace.check_lock()
    workspace.transaction.commit(urls, workspace.files, stale)
    folder = join(workspace.root, version) if version else workspace.root
    return Output(folder, manifest, workspace.storage)


def manifest_of(
    draft: Draft, tokenized: TokenizedUnits, plan: Plan, version: str | None = None
) -> Manifest:
    """The manifest of a draft, as yet without `files`."""
    recipe = plan.recipe
    tokenizer = msgspec.convert(plan.staged, TokenizerInfo, from_attributes=True)
    encoders = {unit.result.encoder for unit in tokenized.units if unit.result.shard}
    return Manifest(
        task=plan.rules.task,
        format=recipe.format,
        tokenizer=msgspec.structs.replace(tokenizer, name=redact(tokenizer.name)),
        encoder=min(encoders - {"reference"}, default="reference"),
        labels={name: number for number, name in enumerate(plan.rules.labels)},
        recipe=recorded(recipe),
        fingerprint=_fingerprint(tokenized, plan),
        version=version,
        shards=_name_shards(draft, recipe.format),
    )


def _is_current(units: TokenizedUnits, plan: Plan, workspace: Workspace) -> bool:
    previous, recipe = workspace.previous, plan.recipe
    if not previous or previous.manifest.fingerprint != _fingerprint(units, plan):
        return False
    checksums = workspace.checksums_of(previous)
    if len(workspace.intact(checksums)) < len(checksums):
        return False
    if not workspace.versioned and previous.manifest.recipe != recorded(recipe):
        return False
    # A limit may have become stricter since.
    return not any(objections(recipe, previous.stats(), None, previous.rejects))


def _fingerprint(tokenized: TokenizedUnits, plan: Plan) -> str:
    """Options at their defaults are left out, so that a release with new ones changes nothing."""
    given, defaults = recorded(plan.recipe), recorded(Recipe())
    shaping = [name for name in given if declarations()[name].shapes_output]
    options = {name: given[name] for name in shaping if given[name] != defaults[name]}
    # A dataset card can move a file to another split, with no option changed.
    units = [
        (*unit.input.names, unit.id.key, *{unit.input.split} - {TRAIN}) for unit in tokenized.units
    ]
    return fingerprint(options, units, plan.evaluation.fingerprint)


def _name_shards(draft: Draft, format: Format) -> list[Shard]:
    """SPLIT-ORDINAL-CONTENTHASH: names sort in row order, and other rows get another name."""
    digits = max(5, len(str(len(draft.shards))))
    ordinals: Counter[str] = Counter()
    shards = []
    for shard in draft.shards:
        folder = WRITERS[format].folder(shard.split)
        name = f"{shard.split}-{ordinals[shard.split]:0{digits}}-{shard.written.sha256[:16]}"
        ordinals[shard.split] += 1
        written = msgspec.structs.asdict(shard.written)
        shards.append(Shard(path=f"{folder}/{name}.{format}", split=shard.split, **written))
    return shards


def _stage(
    manifest: Manifest, draft: Draft, units: TokenizedUnits, plan: Plan, workspace: Workspace
) -> tuple[Manifest, dict[str, str]]:
    """The finished manifest, and the URL of each file's content by its path, the manifest last."""
    urls = {named.path: it.url for named, it in zip(manifest.shards, draft.shards, strict=True)}
    documents = _documents(manifest, draft, workspace.previous_stats(), plan.staged, plan.storage)
    if origins := Origins.of_draft(draft, units):
        documents[ORIGINS_INDEX] = to_json(origins.index)
    urls |= {path: workspace.stage(path, content) for path, content in documents.items()}
    files = {path: hashlib.sha256(content).hexdigest() for path, content in documents.items()}
    if origins:
        urls |= origins_urls(draft)
        files |= {shard.path: shard.sha256 for shard in origins.index.shards}
    if draft.stats.rejected:
        urls[REJECTS] = join(workspace.scratch, "documents", REJECTS)
        files[REJECTS] = write_rejects(draft.rejects(), plan.storage, urls[REJECTS])
    manifest = msgspec.structs.replace(manifest, files=files)
    urls[MANIFEST] = workspace.stage(MANIFEST, to_json(manifest))
    return manifest, urls


def _documents(
    manifest: Manifest,
    draft: Draft,
    earlier: OutputStats | None,
    staged: StagedTokenizer,
    storage: Storage,
) -> dict[str, bytes]:
    """The files that describe an output and let `datasets` open it, by path."""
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


def _replaceable_files(workspace: Workspace, new_paths: Iterable[str]) -> set[str]:
    """What an earlier run published here. Anything else is the user's, and stays."""
    ours = set(workspace.reuse_index.published)
    if workspace.previous:
        ours |= set(workspace.previous.manifest.checksums)
    for path in new_paths:
        if path in workspace.files and path not in ours and path != MANIFEST:
            raise TokenloomError(
                f"{redact(workspace.files[path].url)} is in the way, and is not tokenloom's. "
                "Move it, or give --output another folder."
            )
    return ours
