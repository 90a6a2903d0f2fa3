"""The staged tokenizer, and the cache that it is staged in.

The driver resolves a tokenizer once, so that workers need neither the Hub nor transformers.
"""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from tokenloom.transforms.core.notices import Notice
from tokenloom.transforms.images.staged import StagedProcessor


class StagedTokenizer(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    # A flat folder, local or remote, that `AutoTokenizer.from_pretrained` opens. Its tokenizer.json
    # is the backend that `AutoTokenizer` built, which can differ from the one that it was given.
    folder: str
    files: tuple[str, ...]
    # Covers everything here that changes tokens, and neither `name` nor `folder`.
    fingerprint: str
    # Parts of the fingerprint, for saying what differs between two tokenizers.
    vocabulary_fingerprint: str
    template_fingerprint: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    unk_id: int | None
    pad_id: int | None
    pad_is_eos_fallback: bool
    # None where the tokenizer states no real limit.
    model_max_length: int | None
    gives_token_type_ids: bool
    # By name: "default", and maybe "tool_use". The built-in one where the tokenizer has none.
    chat_templates: dict[str, str]
    template_is_built_in: bool
    # The template writes EOS where the tokenizer takes it for ordinary text.
    template_spells_eos: bool = False
    # What a template sees as `bos_token`, `eos_token` and so on.
    special_tokens_map: dict[str, str]
    # The text of every special token, and of every added token that the data itself may hold.
    control_strings: tuple[str, ...]
    added_strings: tuple[str, ...]
    # The ids at which the model's `generate` stops. Empty where no config states them.
    generation_stop_ids: tuple[int, ...] = ()
    # That of a vision model.
    processor: StagedProcessor | None = None
    # What the user should know about how it was loaded.
    notices: tuple[Notice, ...] = ()


def cache_folder(topic: str) -> Path:
    """A folder that exists. Where the cache cannot be written, one that ends with the process."""
    try:
        folder = _root().absolute() / topic
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except (OSError, RuntimeError):  # RuntimeError: the user has no home.
        pass
    return _temporary(topic)


def _root() -> Path:
    if chosen := os.environ.get("TOKENLOOM_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenloom"


@functools.cache
def _temporary(topic: str) -> Path:
    folder = tempfile.mkdtemp(prefix=f"tokenloom-{topic}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
