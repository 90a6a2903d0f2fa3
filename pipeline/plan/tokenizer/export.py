"""Saves a loaded tokenizer as a folder. A process of its own, so the driver stays small."""

import gc
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from tokenloom.pipeline.plan.tokenizer.loading import ExportRequest, generation_stop_ids, load
from tokenloom.pipeline.plan.tokenizer.processor import (
    has_processor,
    load_processor,
    stage_processor,
)
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.real_processor import RealProcessor

# transformers writes 1e30 for "no limit", and some tokenizers other huge numbers.
_LARGEST_REAL_LIMIT = 100_000_000
# The class that takes tokenizer.json as it is, under the name that every release knows.
_GENERIC_CLASS = "PreTrainedTokenizerFast"
_NOT_CONVERTED = re.compile(r"tiktoken|sentencepiece|Error parsing line", re.I)


class ExportReply(msgspec.Struct, frozen=True):
    staged: StagedTokenizer | None = None
    error: str = ""
    is_usage_error: bool = False


def export(request: ExportRequest) -> StagedTokenizer:
    tokenizer, notices = load(request)
    loaded = load_processor(request, tokenizer)
    notices += _add_tokens(tokenizer, request.add_tokens)
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    if request.eos_token is not None:
        _set_eos(tokenizer, request.eos_token)
    pad_is_eos = tokenizer.pad_token is None and tokenizer.eos_token is not None
    if pad_is_eos:
        tokenizer.pad_token = tokenizer.eos_token
    fitted = _fitted(request.built_in_template, tokenizer)
    # The tokenizer/ of an earlier output has the built-in template as its own.
    built_in = not request.chat_template and (tokenizer.chat_template or fitted) == fitted
    if built_in:
        tokenizer.chat_template = fitted
    elif request.chat_template:
        tokenizer.chat_template = request.chat_template
    processor = stage_processor(loaded, request) if isinstance(loaded, RealProcessor) else loaded
    behaviour = _save(tokenizer, Path(request.folder))
    staged = _describe(tokenizer, request, behaviour, pad_is_eos=pad_is_eos, built_in=built_in)
    if processor:
        settings = loaded.processor.to_json_string() if isinstance(loaded, RealProcessor) else ""
        fingerprint = _digest([staged.fingerprint, processor, settings])
        staged = msgspec.structs.replace(staged, processor=processor, fingerprint=fingerprint)
    stops = generation_stop_ids(request)
    return msgspec.structs.replace(staged, generation_stop_ids=stops, notices=tuple(notices))


def _add_tokens(tokenizer: Any, texts: tuple[str, ...]) -> list[Notice]:
    if not texts:
        return []
    before = len(tokenizer)
    tokenizer.add_special_tokens(
        {"extra_special_tokens": list(texts)}, replace_extra_special_tokens=False
    )
    if (size := len(tokenizer)) == before:
        return []
    message = (
        f"The vocabulary grew from {before:,} to {size:,} tokens. Load the tokenizer from the "
        "output's tokenizer/, and resize the embeddings: "
        "model.resize_token_embeddings(len(tokenizer))."
    )
    return [note("tokens_added", message)]


def _set_eos(tokenizer: Any, text: str) -> None:
    if not text or tokenizer.backend_tokenizer.token_to_id(text) is None:
        special = [token.content for token in tokenizer.added_tokens_decoder.values()]
        raise UsageError(
            f'--eos-token "{text}" is not one token of the vocabulary. '
            f"The tokenizer's added tokens begin: {' '.join(special[:8]) or '(it has none)'}"
        )
    tokenizer.add_special_tokens({"eos_token": text})


def _fitted(built_in_template: str, tokenizer: Any) -> str:
    if tokenizer.eos_token and not _takes_eos_after_a_letter(tokenizer):
        built_in_template = built_in_template.replace("eos_token", "' ' + eos_token")
    # No special token is added to a rendered chat, so the template has to write BOS itself.
    adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
    return ("{{ bos_token }}" if adds_bos else "") + built_in_template


def _takes_eos_after_a_letter(tokenizer: Any) -> bool:
    """A normalized EOS, as in early Llama and Mistral files, is a token only after a space."""
    ids = tokenizer.encode(f"a{tokenizer.eos_token}", add_special_tokens=False)
    return bool(ids[-1:] == [tokenizer.eos_token_id])


def _save(tokenizer: Any, folder: Path) -> list[Any]:
    """Saves it, and checks by loading it again, since its class can rebuild the backend. Returns
    its `_behaviour`."""
    named_templates = isinstance(tokenizer.chat_template, dict)
    # As files, named templates would need a subfolder.
    tokenizer.save_pretrained(folder, save_jinja_files=not named_templates)
    backend = tokenizer.backend_tokenizer.to_str()
    behaviour = _behaviour(tokenizer, backend)
    (folder / "tokenizer.json").write_text(backend, encoding="utf-8")
    config_file = folder / "tokenizer_config.json"
    config = _for_transformers_4(json.loads(config_file.read_bytes()))
    config_file.write_text(json.dumps(config, indent=2))
    if "auto_map" not in config and _reloaded_behaviour(folder) == behaviour:
        return behaviour
    config.pop("auto_map", None)
    config.update(tokenizer_class=_GENERIC_CLASS, model_input_names=tokenizer.model_input_names)
    config_file.write_text(json.dumps(config, indent=2))
    for code in folder.glob("*.py"):
        code.unlink()
    if _reloaded_behaviour(folder) != behaviour:
        raise ValueError("transformers does not load it back as it was saved")
    return behaviour


def _for_transformers_4(config: dict[str, Any]) -> dict[str, Any]:
    """A tokenizer_config.json in the spelling that both transformers 4 and 5 read."""
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = _GENERIC_CLASS
    return config


def _reloaded_behaviour(folder: Path) -> list[Any]:
    from transformers import AutoTokenizer

    reloaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return _behaviour(reloaded, reloaded.backend_tokenizer.to_str())


def _behaviour(tokenizer: Any, backend: str) -> list[Any]:
    """All that decides its tokens. The parts of its backend, which are large, stay JSON text."""
    parts = msgspec.json.decode(backend, type=dict[str, msgspec.Raw])
    return [
        *(parts[part] for part in ("added_tokens", "normalizer", "pre_tokenizer", "model")),
        # Post-processors that differ on paper often add the same tokens.
        tokenizer.encode("a"),
        tokenizer.encode("a", "b"),
        tokenizer.chat_template,
        tokenizer.eos_token_id,
        tokenizer.pad_token_id,
    ]


def _describe(
    tokenizer: Any,
    request: ExportRequest,
    behaviour: list[Any],
    *,
    pad_is_eos: bool,
    built_in: bool,
) -> StagedTokenizer:
    templates = tokenizer.chat_template
    templates = templates if isinstance(templates, dict) else {"default": templates}
    special = {key: text for key, text in tokenizer.special_tokens_map.items() if type(text) is str}
    added = sorted(tokenizer.backend_tokenizer.get_added_tokens_decoder().items())
    # A token that the user adds is meant for the data, unless the template marks turns with it.
    marks_turns = "".join([*templates.values(), *special.values()])
    for_data = [text for text in request.add_tokens if text not in marks_turns]
    controls = [it.content for _, it in added if it.special and it.content not in for_data]
    gives_types = "token_type_ids" in tokenizer.model_input_names
    vocabulary = _digest([*map(msgspec.json.decode, behaviour[:4]), *behaviour[4:6]])
    template = _digest(templates)
    limit = tokenizer.model_max_length
    return StagedTokenizer(
        name=request.name,
        folder=request.folder,
        files=tuple(sorted(path.name for path in Path(request.folder).iterdir())),
        fingerprint=_digest([vocabulary, template, special, gives_types, *for_data]),
        vocabulary_fingerprint=vocabulary,
        template_fingerprint=template,
        vocab_size=max(tokenizer.get_vocab().values()) + 1,
        bos_id=tokenizer.bos_token_id,
        eos_id=tokenizer.eos_token_id,
        unk_id=tokenizer.unk_token_id,
        pad_id=tokenizer.pad_token_id,
        pad_is_eos_fallback=pad_is_eos,
        model_max_length=int(limit) if limit and 0 < limit <= _LARGEST_REAL_LIMIT else None,
        gives_token_type_ids=gives_types,
        chat_templates=templates,
        template_is_built_in=built_in,
        template_spells_eos=_spells_eos(tokenizer),
        special_tokens_map=special,
        control_strings=tuple(controls),
        added_strings=tuple(it.content for _, it in added if it.content not in controls),
    )


def _spells_eos(tokenizer: Any) -> bool:
    eos = tokenizer.eos_token
    if not eos or _takes_eos_after_a_letter(tokenizer):
        return False
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
    try:
        text = tokenizer.apply_chat_template(chat, tokenize=False)
    except Exception:  # A template can raise anything, and the run then rejects its records.
        return False
    ids = tokenizer.encode(text, add_special_tokens=False)
    return bool(ids.count(tokenizer.eos_token_id) < text.count(eos))


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def _explain(error: BaseException, request: ExportRequest) -> str:
    if "trust_remote_code" in str(error):
        return (
            f'The tokenizer "{request.name}" runs code of its own. If you have read that code and '
            "trust it, add --trust-remote-code."
        )
    # transformers tries tiktoken last, so it blames that also for a SentencePiece model.
    if _NOT_CONVERTED.search(str(error).replace(request.location, "")):
        return (
            f'Cannot convert the tokenizer "{request.name}" to a tokenizer.json. Its vocabulary '
            "is damaged, or needs the package tiktoken. Install that, or give a folder that its "
            "save_pretrained wrote elsewhere."
        )
    cause = " ".join(str(error).replace(request.location, request.name).split())[:300]
    return f'Cannot load the tokenizer "{request.name}": {cause or type(error).__name__}'


def main(reply_file: str) -> None:
    # A vocabulary is a great many objects, which the collector would scan again and again.
    gc.disable()
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=ExportRequest)
    if not (request.trust_remote_code or has_processor(request)):
        # transformers takes a module that is None for absent, and then starts in half the time.
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        reply = ExportReply(export(request))
    except TokenloomError as error:
        reply = ExportReply(error=str(error), is_usage_error=isinstance(error, UsageError))
    except BaseException as error:  # A panic in Rust is no Exception.
        reply = ExportReply(error=_explain(error, request))
    Path(reply_file).write_bytes(msgspec.json.encode(reply))


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # Freeing them one by one would take half a second.
