"""Loads a vision model's processor, and finds the family whose rule gives the processor's ids."""

import importlib.util
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import msgspec

from tokenloom.pipeline.plan.tokenizer.loading import ExportRequest
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.images.checks import MISSING_PACKAGES
from tokenloom.transforms.images.families import AnyFamily
from tokenloom.transforms.images.real_processor import TYPE_IDS, RealProcessor
from tokenloom.transforms.images.staged import StagedProcessor
from tokenloom.transforms.storage import Storage

_PACKAGES = ("PIL", "torch", "torchvision")
_CONFIGS = ("processor_config.json", "preprocessor_config.json")
# Small and large, both ways up, square, and far from square.
_SIZES = ((37, 23), (640, 427), (301, 997), (700, 700), (2100, 1403), (1500, 90))
# Of the processor's outputs for each token, those that a collator can make from the ids.
_FROM_IDS = {"input_ids", "attention_mask", *TYPE_IDS}
_OF_ONE_IMAGE = [{"type": "image"}, {"type": "text", "text": "Which?"}]
_NOT_LOADED = "The model's processor cannot be loaded"


def has_processor(request: ExportRequest) -> bool:
    """Whether the model's files describe an image processor. It does not import transformers,
    which has to know beforehand whether it may use torch."""

    def has(name: str, *keys: str) -> bool:
        return not _config(request, name).keys().isdisjoint(keys)

    # These two are downloaded in any case, so a text model costs no further request.
    may_have = has("tokenizer_config.json", "processor_class") or has(
        "config.json", "vision_config"
    )
    return (may_have or not request.commit) and any(
        has(name, "image_processor", "image_processor_type") for name in _CONFIGS
    )


def _config(request: ExportRequest, name: str) -> dict[str, Any]:
    # The Hub's client has many errors, and each means that there is no such file to be had.
    with suppress(Exception):
        path = Path(request.location, name)
        if request.commit:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(request.location, name, revision=request.commit))
        return dict(json.loads(path.read_bytes()))
    return {}


def missing_packages() -> list[str]:
    return [name for name in _PACKAGES if importlib.util.find_spec(name) is None]


def load_processor(
    request: ExportRequest, tokenizer: Any
) -> RealProcessor | StagedProcessor | None:
    """The model's processor, with `tokenizer` as its own. One that cannot be loaded gives a
    `StagedProcessor` with the reason, and a text model None."""
    if not has_processor(request):
        if request.processor_arguments:
            raise UsageError(
                f'--processor-argument is for a vision model, and "{request.name}" is none.'
            )
        return None
    if missing_packages():
        return _unusable(MISSING_PACKAGES)
    try:
        from transformers import AutoProcessor

        processor = AutoProcessor.from_pretrained(
            request.location,
            revision=request.commit,
            trust_remote_code=False,
            **request.processor_arguments,
        )
        real = RealProcessor(processor, request.processor_arguments)
    except Exception as error:  # Text must be tokenized whatever is wrong with the processor.
        return _unusable(f"{_NOT_LOADED}: {_cause(error)}")
    _check_arguments(processor, request.processor_arguments)
    # Some processors add tokens of their own.
    added = processor.tokenizer.added_tokens_decoder
    tokenizer.add_tokens([added[at] for at in sorted(added) if at >= len(tokenizer)])
    processor.tokenizer = tokenizer
    tokenizer.chat_template = processor.chat_template or tokenizer.chat_template
    return real


def failed_to_load(processor: StagedProcessor | None) -> bool:
    return processor is not None and processor.fault.startswith(_NOT_LOADED)


def _check_arguments(processor: Any, arguments: dict[str, Any]) -> None:
    """Refuses a setting that the processor does not know, which transformers would pass over."""
    settings = getattr(processor.image_processor.valid_kwargs, "__annotations__", {})
    known = {*settings, *processor.to_dict()}
    if unknown := sorted(arguments.keys() - known):
        raise UsageError(
            f'--processor-argument: {type(processor).__name__} has no setting "{unknown[0]}". '
            f"It has {', '.join(sorted(known))}."
        )


def _with_opening(template: str, tokenizer: Any) -> str:
    """A processor adds BOS to a chat whose template writes none, as LLaVA's does not."""
    if tokenizer.encode("a")[:1] != [tokenizer.bos_token_id]:
        return template
    with suppress(Exception):  # A template can raise anything, and the run then rejects records.
        if not _rendered(tokenizer, _OF_ONE_IMAGE, template).startswith(tokenizer.bos_token):
            return "{{ bos_token }}" + template
    return template


def stage_processor(real: RealProcessor, request: ExportRequest) -> StagedProcessor:
    """Tries it on pictures of several sizes, fits its tokenizer to it, and saves it."""
    processor, tokenizer = real.processor, real.processor.tokenizer
    name = type(processor).__name__
    if isinstance(tokenizer.chat_template, str):
        tokenizer.chat_template = _with_opening(tokenizer.chat_template, tokenizer)
    try:
        staged = _described(real, name, request.processor_arguments)
    except Exception as error:  # As in `load_processor`.
        return _unusable(f"Images cannot be prepared for {name}: {_cause(error)}", name)
    finally:
        tokenizer.backend_tokenizer.no_padding()
    # Its tokenizer and its chat template are saved beside this.
    Storage().write(str(Path(request.folder, _CONFIGS[0])), processor.to_json_string().encode())
    of_text = _config(request, "config.json").get("text_config") or {}
    both_ways = bool(of_text.get("use_bidirectional_attention"))
    return msgspec.structs.replace(staged, attends_both_ways=both_ways)


def _described(real: RealProcessor, name: str, arguments: dict[str, Any]) -> StagedProcessor:
    from PIL import Image

    tokenizer = real.processor.tokenizer
    backend = tokenizer.backend_tokenizer
    pictures = [Image.new("RGB", size) for size in _SIZES]
    expected = [real.ids(picture) for picture in pictures]

    def encoded(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    family = next((it for it in get_args(AnyFamily) if name in it.processors), None)
    try:
        rule = family and family.of(real.processor)
        if rule and [encoded(rule.text(*size)) for size in _SIZES] != expected:
            rule = None
    except (AttributeError, KeyError, TypeError, ValueError):  # Settings that no rule knows.
        rule = None
    two = pictures[:2]
    first, second = (rule.text(*it.size) if rule else real.text(it) for it in two)
    chat = "Is\n{} like {}\n?"
    given = real([chat.format(real.placeholder, real.placeholder)], [two])
    ids = given["input_ids"]
    if ids[0].tolist() != encoded(chat.format(first, second)):
        raise ValueError("it does more to a text than to replace the placeholders")
    for key in given.keys() - _FROM_IDS:
        if getattr(given[key], "shape", ())[:2] == ids.shape:
            raise ValueError(f"the model needs {key} for each token")
    added = backend.get_added_tokens_decoder()
    token_id = Counter(id for id in expected[1] if id in added).most_common(1)[0][0]
    frame = {id for each in expected for id in each}
    with suppress(Exception):  # As in `_with_opening`.
        shown, plain = (_rendered(tokenizer, it) for it in (_OF_ONE_IMAGE, _OF_ONE_IMAGE[1:]))
        frame |= set(encoded(shown)) - set(encoded(plain))
    # Only a special token can be kept as text where a record holds it.
    own = [added[id] for id in sorted({token_id, *encoded(real.placeholder)})]
    if ordinary := [token for token in own if not token.special]:
        backend.add_special_tokens(ordinary)
    return StagedProcessor(
        name=name,
        placeholder=real.placeholder,
        token=added[token_id].content,
        token_id=token_id,
        frame_ids=tuple(
            sorted(
                id for id in frame & added.keys() if added[id].content.strip() and id != token_id
            )
        ),
        family=rule,
        arguments=arguments,
    )


def _rendered(tokenizer: Any, parts: list[dict[str, str]], template: str | None = None) -> str:
    chat = [{"role": "user", "content": parts}]
    return str(tokenizer.apply_chat_template(chat, chat_template=template, tokenize=False))


def _unusable(fault: str, name: str = "") -> StagedProcessor:
    return StagedProcessor(name=name, fault=fault)


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") + "."
