"""Turns a draft into the output: shards first, and the manifest or LATEST last."""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import chain

import msgspec

from tokenloom.pipeline.options.loading import recorded, shaping_options
from tokenloom.pipeline.output.draft import Draft, write_rejects
from tokenloom.pipeline.output.folder import (
    CARD,
    MANIFEST,
    REJECTS,
    STATS,
    TOKENIZER,
    Output,
)
from tokenloom.pipeline.output.manifest import Manifest, OutputStats, Shard, TokenizerInfo, to_json
from tokenloom.pipeline.output.origins import ORIGINS_INDEX, ShardOrigins, origins_urls
from tokenloom.pipeline.output.versions import (
    VersionStates,
    expired_files,
    next_version,
    pointers_to,
)
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.publish.gates import objections
from tokenloom.pipeline.report.page import render_report
from tokenloom.pipeline.report.summary import REPORT
from tokenloom.pipeline.spilled import SpilledDict, spilled_set
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.storage import Storage, join, redact
from tokenloom.transforms.units import TRAIN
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
    refused = {known: name for name, known in VersionStates.read(workspace).rolled_back.items()}
    refused.pop(workspace.previous.manifest.fingerprint, None)
    return refused.get(_fingerprint(units, plan)) if refused else None


def publish(draft: Draft, units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Output:
    version = next_version(workspace) if workspace.versioned else None
    earlier = workspace.previous_stats()
    ours = () if version else _earlier_files(workspace)
    current = workspace.previous.manifest.version if workspace.previous else None
    # Two manifests are not held at once.
    workspace.previous = None
    keep = plan.recipe.keep if version else None
    stale = expired_files(workspace, keep - 1, current) if keep else []
    manifest = manifest_of(draft, units, plan, version)
    manifest, urls = _stage(manifest, draft, units, earlier, plan, workspace)
    if version:
        urls = SpilledDict((f"{version}/{path}", url) for path, url in urls.items())
        for path, content in pointers_to(version, manifest).items():
            urls[path] = workspace.stage(path, content)
    else:
        _check_nothing_in_the_way(urls, ours, workspace)
        stale = sorted(path for path in ours if path not in urls)
        wanted = workspace.damaged(manifest.checksums.items())
        urls = SpilledDict(it for it in urls.items() if it[0] in wanted or it[0] == MANIFEST)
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
        features=draft.features,
    )


def _is_current(units: TokenizedUnits, plan: Plan, workspace: Workspace) -> bool:
    previous, recipe = workspace.previous, plan.recipe
    if not previous or previous.manifest.fingerprint != _fingerprint(units, plan):
        return False
    if workspace.damaged(workspace.checksums_of(previous).items()):
        return False
    if not workspace.versioned and previous.manifest.recipe != recorded(recipe):
        return False
    # A limit may have become stricter since.
    return not any(objections(recipe, previous.stats(), None, previous.rejects))


def _fingerprint(tokenized: TokenizedUnits, plan: Plan) -> str:
    # Encoded one by one, since a list of them would take five times the memory.
    units = bytearray()
    for unit in tokenized.units:
        # A dataset card can move a file to another split, with no option changed.
        entry = *unit.input.names, unit.id.key, *{unit.input.split} - {TRAIN}
        units += b"," + msgspec.json.encode(entry)
    units[:1] = b"["
    units += b"]"
    options = shaping_options(plan.recipe)
    return fingerprint(options, msgspec.Raw(units), plan.evaluation.fingerprint)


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
    manifest: Manifest,
    draft: Draft,
    units: TokenizedUnits,
    earlier: OutputStats | None,
    plan: Plan,
    workspace: Workspace,
) -> tuple[Manifest, SpilledDict[str]]:
    """The finished manifest, and the URL of each file's content by its path, the manifest last."""
    urls = SpilledDict(
        (named.path, it.url) for named, it in zip(manifest.shards, draft.shards, strict=True)
    )
    files = {}
    documents = _documents(manifest, draft, earlier, plan.staged, plan.storage)
    for path, content in chain(documents, _origins_index(draft, units)):
        urls[path] = workspace.stage(path, content)
        files[path] = hashlib.sha256(content).hexdigest()
    del content
    if ORIGINS_INDEX in files:
        urls.extend(origins_urls(draft).items())
        checksums = (shard.origins.sha256 for shard in draft.shards if shard.origins)
        files.update((ShardOrigins(sha256).path, sha256) for sha256 in checksums)
    if draft.stats.rejected:
        urls[REJECTS] = join(workspace.scratch, "documents", REJECTS)
        files[REJECTS] = write_rejects(draft.rejects(), plan.storage, urls[REJECTS])
    manifest = msgspec.structs.replace(manifest, files=files)
    urls[MANIFEST] = join(workspace.scratch, "documents", MANIFEST)
    with plan.storage.create(urls[MANIFEST]) as file:
        file.writelines(manifest.json_pieces())
    return manifest, urls


def _documents(
    manifest: Manifest,
    draft: Draft,
    earlier: OutputStats | None,
    staged: StagedTokenizer,
    storage: Storage,
) -> Iterator[tuple[str, bytes]]:
    """The files that describe an output and let `datasets` open it, each with its path."""
    # First, so that a reader who checks it learns of a run that has begun to replace files.
    yield STATS, to_json(draft.stats)
    for name in staged.files:
        yield f"{TOKENIZER}/{name}", storage.read(join(staged.folder, name))
    yield from _index_files(manifest)
    yield CARD, _card(manifest, draft.stats).encode()
    yield REPORT, render_report(manifest, draft, earlier, staged, storage).encode()


def _index_files(manifest: Manifest) -> Iterator[tuple[str, bytes]]:
    names: dict[str, list[tuple[str, str]]] = {}
    for shard in manifest.shards:
        names.setdefault(shard.split, []).append((posixpath.basename(shard.path), shard.sha256))
    for path, content in WRITERS[manifest.format].index_files(names).items():
        yield path, to_json(content)


def _origins_index(draft: Draft, units: TokenizedUnits) -> Iterator[tuple[str, bytes]]:
    if origins := units.origins(draft):
        yield ORIGINS_INDEX, to_json(origins.index)


def _card(manifest: Manifest, stats: OutputStats) -> str:
    header = manifest.datasets_config()
    opener = WRITERS[manifest.format].datasets_loader
    return (
        f"---\n{header}---\n\n"
        f"# {'Records' if manifest.holds_records else 'Token shards'} for {manifest.task}\n\n"
        f"{stats.rows_written:,} rows and {stats.tokens:,} tokens, made by tokenloom. "
        f"`datasets.{opener}(FOLDER)` opens them.\n\n"
        "The ids belong to the tokenizer in `tokenizer/`. `manifest.json` lists the shards and "
        "every option, `stats.json` the lengths, and `rejects/` any record that was left out. "
        "`report.html` shows all that in a browser.\n"
    )


def _earlier_files(workspace: Workspace) -> SpilledDict[None]:
    """What an earlier run published here. Anything else is the user's, and stays."""
    listed = workspace.previous.manifest.checksums if workspace.previous else ()
    return spilled_set(chain(workspace.reuse_index.published, listed))


def _check_nothing_in_the_way(
    new_paths: Iterable[str], ours: Container[str], workspace: Workspace
) -> None:
    for path in new_paths:
        if path in workspace.files and path not in ours and path != MANIFEST:
            raise TokenloomError(
                f"{redact(workspace.files[path].url)} is in the way, and is not tokenloom's. "
                "Move it, or give --output another folder."
            )
