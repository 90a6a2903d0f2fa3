"""Inputs of any size from real text. Sentences are drawn at random, so that no row repeats."""

import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# What the benchmark installs is kept here.
CACHE = Path.home() / ".cache" / "tokenloom-benchmark"
MISTRAL = str(CACHE / "mistral")

Draw = Callable[[int], str]


@dataclass(frozen=True)
class Workload:
    tokenizer: str
    max_length: int
    record: Callable[[Draw, random.Random], dict[str, Any]]
    task: str = "auto"


def _chat(draw: Draw, rng: random.Random) -> dict[str, Any]:
    turns = [("user", 2), ("assistant", 6)] * rng.randint(2, 5)
    return {"messages": [{"role": role, "content": draw(size)} for role, size in turns]}


WORKLOADS = {
    "completion": Workload(
        GPT2, 1024, lambda draw, _: {"prompt": draw(4), "completion": " " + draw(8)}
    ),
    "chat": Workload(SMOL, 2048, _chat),
    "preference": Workload(
        GPT2,
        1024,
        lambda draw, _: {"prompt": draw(4), "chosen": " " + draw(8), "rejected": " " + draw(7)},
    ),
    "text": Workload(GPT2, 1024, lambda draw, _: {"text": draw(30)}),
}
# The other families of tokenizers, each on the task that it is used for.
FAMILIES = {
    "sentencepiece": replace(WORKLOADS["completion"], tokenizer=MISTRAL),
    "wordpiece": Workload(
        "google-bert/bert-base-uncased",
        512,
        lambda draw, rng: {"text": draw(10), "label": rng.randrange(5)},
    ),
    "unigram": replace(
        WORKLOADS["completion"], tokenizer="google/flan-t5-small", max_length=512, task="seq2seq"
    ),
}
EVERY_WORKLOAD = WORKLOADS | FAMILIES


def sentences_in(folder: Path) -> list[str]:
    """From every string in the folder's JSON, JSONL and text files."""
    texts: list[str] = []
    for path in sorted(folder.iterdir()):
        if path.suffix == ".txt":
            texts.append(path.read_text(encoding="utf-8"))
        elif path.suffix in (".json", ".jsonl"):
            data = path.read_bytes()
            documents = data.splitlines() if path.suffix == ".jsonl" else [data]
            texts += _strings([json.loads(document) for document in documents if document])
    pieces = (piece.strip() for text in texts for piece in re.split(r"(?<=[.!?。])\s+", text))
    # Control strings would make the contenders disagree on purpose.
    return sorted({piece for piece in pieces if 20 <= len(piece) <= 1000 and "<|" not in piece})


def write_input(
    path: Path, workload: str, sentences: list[str], size: float, seed: int = 0
) -> Path:
    """JSONL of about `size` bytes. A smaller input of the same seed is the start of a larger."""
    rng = random.Random(seed)

    def draw(mean: int) -> str:
        return " ".join(rng.choices(sentences, k=2 + int(rng.expovariate(1 / max(mean - 2, 1)))))

    with path.open("wb") as file:
        while file.tell() < size:
            record = EVERY_WORKLOAD[workload].record(draw, rng)
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
    return path


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
