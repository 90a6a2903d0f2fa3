"""Turns a draft into the output: shards first, and the manifest or LATEST last."""

import datetime
import hashlib
from collections import Counter
from collections.abc import Iterable

import msgspec

from tokenloom.pipeline.options.loading import recorded
from tokenloom.pipeline.options.recipe import Recipe, declarations
from tokenloom.pipeline.output.documents import documents
from tokenloom.pipeline.output.draft import Draft, write_rejects
from tokenloom.pipeline.output.folder import (
    LATEST,
    MANIFEST,
    REJECTS,
    Output,
)
from tokenloom.pipeline.output.gates import objections
from tokenloom.pipeline.output.manifest import Manifest, Shard, TokenizerInfo, to_json
from tokenloom.pipeline.output.retention import expire_versions, expired_files, version_names
from tokenloom.pipeline.output.workspace import Workspace
from tokenloom.pipeline.plan.plan import Plan
from tokenloom.pipeline.stages.tokenize import TokenizedUnits
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.storage import join, redact
from tokenloom.transforms.writers import WRITERS, Format

_VERSION_FORMAT = "%Y-%m-%dT%H%M%SZ"


def up_to_date(units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Output | None:
    """The earlier output, if this run would only make it again. `keep` applies even so."""
    workspace.check_lock()
    previous, recipe = workspace.previous, plan.recipe
    if not previous or previous.manifest.fingerprint != _fingerprint(units, plan):
        return None
    checksums = workspace.checksums_of(previous)
    if len(workspace.intact(checksums)) < len(checksums):
        return None
    if not workspace.versioned and previous.manifest.recipe != recorded(recipe):
        return None
    # A limit may have become stricter since.
    if any(objections(recipe, previous.stats(), None, previous.rejects)):
        return None
    if workspace.versioned and recipe.keep:
        expire_versions(workspace, recipe.keep)
    return previous


def publish(draft: Draft, units: TokenizedUnits, plan: Plan, workspace: Workspace) -> Output:
    version = _next_version(workspace) if workspace.versioned else None
    manifest = manifest_of(draft, units, plan, version)
    files = documents(manifest, draft, workspace.previous_stats(), plan.staged, plan.storage)
    return _commit(workspace, manifest, draft, files, plan.recipe.keep)


def _fingerprint(tokenized: TokenizedUnits, plan: Plan) -> str:
    """Options at their defaults are left out, so that a release with new ones changes nothing."""
    given, defaults = recorded(plan.recipe), recorded(Recipe())
    shaping = [name for name in given if declarations()[name].shapes_output]
    options = {name: given[name] for name in shaping if given[name] != defaults[name]}
    units = [(*unit.input.names, unit.id.key) for unit in tokenized.units]
    return fingerprint(options, units, plan.evaluation.fingerprint)


def manifest_of(
    draft: Draft, tokenized: TokenizedUnits, plan: Plan, version: str | None = None
) -> Manifest:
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


def _next_version(workspace: Workspace) -> str:
    """Now, or a second after the newest version, so that names always sort by age."""
    moment = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    for newest in version_names(workspace)[-1:]:
        after = datetime.datetime.strptime(newest, _VERSION_FORMAT) + datetime.timedelta(seconds=1)
        moment = max(moment, after)
    return moment.strftime(_VERSION_FORMAT)


def _commit(
    workspace: Workspace,
    manifest: Manifest,
    draft: Draft,
    documents: dict[str, bytes],
    keep: int | None,
) -> Output:
    storage = workspace.storage
    urls = {
        named.path: shard.url for named, shard in zip(manifest.shards, draft.shards, strict=True)
    }

    def stage(path: str, content: bytes) -> str:
        urls[path] = join(workspace.scratch, "documents", path)
        storage.write(urls[path], content)
        return hashlib.sha256(content).hexdigest()

    files = {path: stage(path, content) for path, content in documents.items()}
    if draft.stats.rejected:
        urls[REJECTS] = join(workspace.scratch, "documents", REJECTS)
        files[REJECTS] = write_rejects(draft.rejects(), storage, urls[REJECTS])
    manifest = msgspec.structs.replace(manifest, files=files)
    stage(MANIFEST, to_json(manifest))

    if version := manifest.version:
        urls = {f"{version}/{path}": url for path, url in urls.items()}
        stage(LATEST, f"{version}\n".encode())
        stale = expired_files(workspace, keep - 1) if keep else []
    else:
        stale = sorted(_replaceable_files(workspace, urls) - set(urls))
        for path in workspace.intact(manifest.checksums):
            del urls[path]
    workspace.check_lock()
    workspace.transaction.commit(urls, workspace.files, stale)
    return Output(join(workspace.root, version) if version else workspace.root, manifest, storage)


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
