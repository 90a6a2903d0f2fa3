"""Loads a tokenizer through transformers, and keeps what transformers warns of meanwhile."""

import json
import logging.handlers
import warnings
from pathlib import Path
from typing import Any

import msgspec

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.core.libraries import require_transformers
from tokenloom.transforms.core.notices import Notice, note, warning

# The first release of transformers that is known to do so rightly.
CONVERTS_SENTENCEPIECE = "5.20"


class ExportRequest(msgspec.Struct, frozen=True, kw_only=True):
    name: str = ""
    # A name on the Hub, a local folder, or a local tokenizer.json or tokenizer.model.
    location: str = ""
    commit: str | None = None
    chat_template: str | None = None
    built_in_template: str
    eos_token: str | None = None
    add_tokens: tuple[str, ...] = ()
    trust_remote_code: bool = False
    processor_arguments: dict[str, Any] = {}
    # Where to save it.
    folder: str = ""


def load(request: ExportRequest) -> tuple[Any, list[Notice]]:
    # What transformers says on import, such as that torch is missing, is not about the tokenizer.
    from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401

    logger, logged = logging.getLogger("transformers"), logging.handlers.BufferingHandler(1000)
    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addHandler(logged)
    try:
        with warnings.catch_warnings(record=True) as raised:
            tokenizer, notices = _from_location(request)
    finally:
        logger.removeHandler(logged)
        logger.setLevel(level)
    _check(tokenizer, request.name)
    texts = [record.getMessage() for record in logged.buffer]
    texts += [str(it.message) for it in raised if it.category is UserWarning]
    return tokenizer, [*notices, *(_as_notice(text, request) for text in dict.fromkeys(texts))]


def generation_stop_ids(request: ExportRequest) -> tuple[int, ...]:
    """From generation_config.json, or else from config.json, as `generate` takes them."""
    from transformers.utils.hub import cached_file

    if request.commit is None and Path(request.location).is_file():
        return ()
    for name in ("generation_config.json", "config.json"):
        try:
            path = cached_file(request.location, name, revision=request.commit)
            ids = json.loads(Path(path or "").read_bytes()).get("eos_token_id")
        except (OSError, ValueError):
            continue
        if ids is not None:
            return tuple(ids) if isinstance(ids, list) else (ids,)
    return ()


def _from_location(request: ExportRequest) -> tuple[Any, list[Notice]]:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    file = Path(request.location)
    if request.commit is None and file.is_file():
        if file.suffix == ".model":
            return _from_sentencepiece(file)
        return PreTrainedTokenizerFast(tokenizer_file=request.location), []
    tokenizer = AutoTokenizer.from_pretrained(
        request.location,
        revision=request.commit,
        trust_remote_code=request.trust_remote_code,
        # Where mistral-common is installed, it would be used in place of the tokenizer.json.
        mistral_format=False,
    )
    return tokenizer, []


def _from_sentencepiece(file: Path) -> tuple[Any, list[Notice]]:
    """Converts a bare tokenizer.model.

    The model does not say which tokens go around a text, so its family's custom decides.
    """
    from transformers import PreTrainedTokenizerFast

    require_transformers(CONVERTS_SENTENCEPIECE, "A bare tokenizer.model")
    tokenizer = PreTrainedTokenizerFast.from_pretrained(file.parent)
    if type(tokenizer.backend_tokenizer.model).__name__ == "BPE" and tokenizer.bos_token:
        tokenizer.add_bos_token, custom = True, "begins with BOS, as for Llama, Mistral and Gemma"
    else:
        tokenizer.add_eos_token, custom = bool(tokenizer.eos_token), "ends with EOS, as for T5"
    message = (
        f"A tokenizer.model has no settings, so each text {custom}. If that is wrong for this "
        "model, give the folder that also holds its tokenizer_config.json."
    )
    return tokenizer, [note("bare_sentencepiece", message)]


def _check(tokenizer: Any, name: str) -> None:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise TokenloomError(
            f'The tokenizer "{name}" is written in Python ({type(tokenizer).__name__}). '
            "Only one that can be saved as a tokenizer.json works here."
        )
    # Given a config and no vocabulary, transformers builds a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise TokenloomError(
            f'The tokenizer "{name}" has no vocabulary. Is its tokenizer.json missing?'
        )


def _as_notice(text: str, request: ExportRequest) -> Notice:
    # A local tokenizer is loaded from a temporary copy, whose path would tell the user nothing.
    text = text if request.commit else text.replace(request.location, "--tokenizer")
    message = f"transformers warns on loading the tokenizer: {' '.join(text.split())[:600]}"
    if "fix_mistral_regex" in text:
        message += " Load it so, and give --tokenizer the folder that its save_pretrained writes."
    return warning("tokenizer_warning", message)
