"""Reads the parts of a tokenizer.json that decide which fast encoder can serve it."""

from typing import Any

Config = dict[str, Any]


def normalizers(config: Config) -> list[Config]:
    return _steps(config["normalizer"], "normalizers")


def pre_tokenizers(config: Config) -> list[Config]:
    return _steps(config["pre_tokenizer"], "pretokenizers")


def _steps(part: Config | None, key: str) -> list[Config]:
    if part and part["type"] == "Sequence":
        return [step for inner in part[key] for step in _steps(inner, key)]
    return [part] if part else []
