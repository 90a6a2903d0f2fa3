"""Reads the parts of a tokenizer.json that decide which fast encoder can serve it."""

from typing import Any

import msgspec

Config = dict[str, Any]


def read_config(backend: str) -> Config:
    """A tokenizer.json with its merges left unparsed, since only the libraries read them."""
    decode = msgspec.json.decode
    parts = decode(backend, type=dict[str, msgspec.Raw])
    model = decode(parts.pop("model"), type=dict[str, msgspec.Raw])
    return {
        **{key: decode(part) for key, part in parts.items()},
        "model": {key: part if key == "merges" else decode(part) for key, part in model.items()},
    }


def normalizers(config: Config) -> list[Config]:
    return _steps(config["normalizer"], "normalizers")


def pre_tokenizers(config: Config) -> list[Config]:
    return _steps(config["pre_tokenizer"], "pretokenizers")


def _steps(part: Config | None, key: str) -> list[Config]:
    if part and part["type"] == "Sequence":
        return [step for inner in part[key] for step in _steps(inner, key)]
    return [part] if part else []
