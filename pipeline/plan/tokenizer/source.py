"""Finds what `--tokenizer` names, and what its content is, without importing transformers."""

import contextlib
import fnmatch
import hashlib
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from tokenloom.transforms.core.errors import TokenloomError, UsageError, printable
from tokenloom.transforms.encoders.staged import cache_folder
from tokenloom.transforms.storage import Storage, is_local, join

# Asking the Hub takes longer than the rest of a warm start, so its answer is kept for a while.
COMMIT_LIFETIME_SECONDS = 600
_HUB_TIMEOUT_SECONDS = 10
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
SENTENCEPIECE_FILE = "tokenizer.model"
_SENTENCEPIECE = re.compile(r".*\.(model(\.v\w+)?|spm)")
_DESCRIBING_FILES = ("tokenizer.json", "tokenizer_config.json", "config.json")
_EXTRA_TEMPLATES = "additional_chat_templates"
# A model's folder also holds weights, which must be neither hashed nor downloaded.
_TOKENIZER_FILES = (
    *(
        "tokenizer*.json",
        "config.json",
        "generation_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "*processor_config.json",
    ),
    *("*vocab*", "merges.txt", "tekken.json", "*.jinja", "chat_template.json"),
    *("*.model", "*.model.v*", "*.spm", "*.tiktoken", "*.codes", "*.py"),
)


@dataclass(frozen=True)
class TokenizerSource:
    """A commit on the Hub, or else the content of a folder by relative path."""

    commit: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)

    def identity(self) -> str | dict[str, str]:
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        return self.commit or hashes


def find_source(name: str, storage: Storage, revision: str | None) -> TokenizerSource:
    path = os.path.expanduser(name.removeprefix("file://"))
    if is_local(name) and not os.path.exists(path) and _HUB_NAME.fullmatch(name):
        return TokenizerSource(commit=_commit(name, revision or "main"))
    if revision:
        raise UsageError(f'A revision needs a name on the Hub, and "{printable(name)}" is a path.')
    try:
        files = _read_files(path, storage)
    except FileNotFoundError:
        files = {}
    except (OSError, ImportError, ValueError) as error:
        raise TokenloomError(printable(f'Cannot read the tokenizer "{name}": {error}')) from error
    if not files:
        raise _unknown(name, "there are no tokenizer files at that path")
    return TokenizerSource(files=files)


def _read_files(path: str, storage: Storage) -> dict[str, bytes]:
    folder, name = os.path.split(path)
    is_sentencepiece = _SENTENCEPIECE.fullmatch(name) is not None
    if not (os.path.isfile(path) if is_local(path) else name.endswith(".json") or is_sentencepiece):
        return _with_usual_name(_read_folder(path, storage))
    # The file alone does not say which token is EOS. Its neighbours do.
    if name in ("tokenizer.json", SENTENCEPIECE_FILE):
        with contextlib.suppress(FileNotFoundError):
            storage.read(join(folder or ".", "tokenizer_config.json"))
            if name in (files := _read_folder(folder or ".", storage)):
                return files
    return {SENTENCEPIECE_FILE if is_sentencepiece else "tokenizer.json": storage.read(path)}


def _with_usual_name(files: dict[str, bytes]) -> dict[str, bytes]:
    """A folder that holds a SentencePiece model and no config is that model, as a file would be."""
    models = list(filter(_SENTENCEPIECE.fullmatch, files))
    if len(models) == 1 and files.keys().isdisjoint(_DESCRIBING_FILES):
        return {SENTENCEPIECE_FILE: files[models[0]]}
    return files


def _read_folder(folder: str, storage: Storage) -> dict[str, bytes]:
    if is_local(folder):
        paths = [*Path(folder).glob("*"), *Path(folder, _EXTRA_TEMPLATES).glob("*")]
        names = [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
    else:
        names = [file.url[len(folder) :].lstrip("/") for file in storage.files_under(folder)]
    return {name: storage.read(join(folder, name)) for name in sorted(names) if _is_wanted(name)}


def _is_wanted(path: str) -> bool:
    folder, name = os.path.split(path)
    return folder in ("", _EXTRA_TEMPLATES) and any(
        fnmatch.fnmatch(name, pattern) for pattern in _TOKENIZER_FILES
    )


def _commit(name: str, revision: str) -> str:
    if _COMMIT.fullmatch(revision):
        return revision
    key = repr((os.environ.get("HF_ENDPOINT"), name, revision))
    note = cache_folder("commits") / hashlib.sha256(key.encode()).hexdigest()[:32]
    known = note.read_text(errors="replace") if note.is_file() else ""
    if not _COMMIT.fullmatch(known):
        known = ""
    if known and 0 <= time.time() - note.stat().st_mtime < COMMIT_LIFETIME_SECONDS:
        return known
    if commit := _ask_hub(name, revision):
        Storage().write(str(note), commit.encode())
        return commit
    if commit := known or _downloaded_commit(name, revision):
        return commit
    raise _unknown(name, "it is no local path, is not cached, and the Hub cannot be reached")


def _ask_hub(name: str, revision: str) -> str | None:
    """The commit of a revision, or None when the Hub gives no answer."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        url = hf_hub_url(name, "tokenizer_config.json", revision=revision)
        return get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_SECONDS).commit_hash
    except errors.HFValidationError as error:
        raise _unknown(name, "it is neither a path nor a valid name on the Hub") from error
    except errors.RevisionNotFoundError as error:
        raise TokenloomError(printable(f'"{name}" has no revision "{revision}".')) from error
    except errors.HfHubHTTPError as error:
        # Old models lack the file, and the Hub names the commit even so.
        commit = error.response.headers.get("x-repo-commit")
        if commit or error.response.status_code not in (401, 403, 404):
            return str(commit) if commit else None
        if isinstance(error, errors.GatedRepoError):
            raise _unknown(name, "it is gated, so accept its terms and set HF_TOKEN") from error
        why = "it is no local path, and the Hub has no such model (a private one needs HF_TOKEN)"
        raise _unknown(name, why) from error
    except Exception:  # Offline mode, or any failure of whichever HTTP client the Hub library uses.
        return None


def _downloaded_commit(name: str, revision: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    for file in ("tokenizer_config.json", "tokenizer.json", "config.json"):
        if isinstance(path := try_to_load_from_cache(name, file, revision=revision), str):
            return Path(path).parent.name
    return None


def _unknown(name: str, why: str) -> TokenloomError:
    return TokenloomError(
        f'Cannot find the tokenizer "{printable(name)}": {why}. --tokenizer takes a name on the '
        "Hugging Face Hub, a folder, a tokenizer.json or a tokenizer.model."
    )
