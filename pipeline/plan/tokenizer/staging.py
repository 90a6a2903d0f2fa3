"""Resolves `--tokenizer` once, into a cached folder that workers read without transformers."""

import errno
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from tokenloom.pipeline.plan.tokenizer import export
from tokenloom.pipeline.plan.tokenizer.export import ExportReply
from tokenloom.pipeline.plan.tokenizer.loading import ExportRequest
from tokenloom.pipeline.plan.tokenizer.processor import failed_to_load, missing_packages
from tokenloom.pipeline.plan.tokenizer.source import (
    SENTENCEPIECE_FILE,
    TokenizerSource,
    find_source,
)
from tokenloom.transforms.chat import BUILT_IN_TEMPLATE
from tokenloom.transforms.chat.sandbox import Template
from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.core.notices import note
from tokenloom.transforms.encoders.staged import StagedTokenizer, cache_folder
from tokenloom.transforms.storage import Storage

# Raise this when the same request would be staged differently.
_STAGING_VERSION = 6
_DESCRIPTION = "staged.json"
_FILES = "tokenizer"


def stage_tokenizer(
    name: str,
    storage: Storage,
    *,
    chat_template: str | None = None,
    eos_token: str | None = None,
    add_tokens: Sequence[str] = (),
    revision: str | None = None,
    trust_remote_code: bool = False,
    processor_arguments: Mapping[str, Any] | None = None,
) -> StagedTokenizer:
    """Saves a tokenizer in the cache as workers will read it, unless it is there.

    `name` is on the Hub, or is a folder or a file. `chat_template` names a file.
    """
    template = None if chat_template is None else _read_template(chat_template, storage)
    source = find_source(name, storage, revision)
    request = ExportRequest(
        commit=source.commit,
        chat_template=template,
        built_in_template=BUILT_IN_TEMPLATE,
        eos_token=eos_token,
        add_tokens=tuple(dict.fromkeys(add_tokens)),
        trust_remote_code=trust_remote_code,
        processor_arguments=dict(sorted((processor_arguments or {}).items())),
    )
    versions = (
        _STAGING_VERSION,
        version("transformers"),
        version("tokenizers"),
        missing_packages(),
    )
    key = hashlib.sha256(ascii((source.identity(), request, versions)).encode()).hexdigest()[:32]
    entry = cache_folder("tokenizers") / key
    if not (staged := _cached(entry)):
        was_damaged = entry.exists()
        try:
            staged, entry = _stage(name, source, request, entry)
        except (OSError, TokenloomError) as error:
            # By its words, since transformers and tokenizers wrap this error in their own.
            if (full := os.strerror(errno.ENOSPC)) not in str(error):
                raise
            remedy = "Make room there, or set TOKENLOOM_CACHE to another folder."
            raise TokenloomError(f"{entry.parent}: {full}. {remedy}") from None
        if was_damaged:
            redone = note("work_redone", "The cached tokenizer was damaged, and was staged again.")
            staged = msgspec.structs.replace(staged, notices=(*staged.notices, redone))
    return msgspec.structs.replace(staged, name=name, folder=str(entry / _FILES))


def _stage(
    name: str, source: TokenizerSource, request: ExportRequest, entry: Path
) -> tuple[StagedTokenizer, Path]:
    """The staged tokenizer, and the cache entry that holds it."""
    with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".") as scratch:
        draft = Path(scratch, "entry")
        request = msgspec.structs.replace(
            request,
            name=printable(name),
            location=name if source.commit else _write_source(source, Path(scratch, "source")),
            folder=str(draft / _FILES),
        )
        staged = _export(request, Path(scratch, "reply.json"))
        checksum = _checksum(staged, draft)
        (draft / _DESCRIPTION).write_bytes(msgspec.json.encode((staged, checksum)))
        if failed_to_load(staged.processor):
            # A lost connection or a missing package may be mended, so the next run tries again.
            entry = entry.with_name(f"{entry.name}-{checksum}")
        _publish(draft, entry)
    return staged, entry


def _cached(entry: Path) -> StagedTokenizer | None:
    """The tokenizer in a cache entry. None if the entry is missing or damaged."""
    try:
        description = (entry / _DESCRIPTION).read_bytes()
        staged, checksum = msgspec.json.decode(description, type=tuple[StagedTokenizer, str])
        return staged if _checksum(staged, entry) == checksum else None
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _checksum(staged: StagedTokenizer, entry: Path) -> str:
    digest = xxhash.xxh3_128(msgspec.json.encode(staged))
    for file in staged.files:
        digest.update((entry / _FILES / file).read_bytes())
    return digest.hexdigest()


def _publish(draft: Path, entry: Path) -> None:
    """Moves an entry into the cache. Where runs race, their entries are alike; the first stays."""
    if entry.exists() and not _cached(entry):
        shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()
    try:
        draft.rename(entry)
    except OSError:
        if not _cached(entry):
            raise


def _read_template(url: str, storage: Storage) -> str:
    try:
        # Line ends as transformers reads them back from the staged folder.
        template = storage.read(url).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        if "messages" in template:
            Template(template, {}, datetime.min)
            return template
        problem = "never uses `messages`. --chat-template takes a file with a Jinja chat template"
    except FileNotFoundError:
        problem = "does not exist. --chat-template takes a file with a Jinja chat template"
    except OSError as error:
        problem = f"cannot be read: {error.strerror or error}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text"
    except UsageError as error:
        raise UsageError(f"{printable(url)}: {error}") from None
    raise UsageError(printable(f'The chat template "{url}" {problem}.'))


def _write_source(source: TokenizerSource, folder: Path) -> str:
    """A local copy for transformers to load, of exactly the bytes that were hashed."""
    for name, data in source.files.items():
        Storage().write(str(folder / name), data)
    is_bare = list(source.files) in (["tokenizer.json"], [SENTENCEPIECE_FILE])
    return str(folder / next(iter(source.files)) if is_bare else folder)


def _export(request: ExportRequest, reply_file: Path) -> StagedTokenizer:
    process = subprocess.run(
        [sys.executable, "-P", "-m", export.__name__, str(reply_file)],
        input=msgspec.json.encode(request),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if not reply_file.exists():
        last_words = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TokenloomError(
            f'Loading the tokenizer "{request.name}" ended with status {process.returncode}. '
            + printable(last_words)
        )
    reply = msgspec.json.decode(reply_file.read_bytes(), type=ExportReply)
    if reply.staged is None:
        raise (UsageError if reply.is_usage_error else TokenloomError)(printable(reply.error))
    return reply.staged
