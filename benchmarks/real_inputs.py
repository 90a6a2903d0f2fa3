"""Inputs like those that people train on, at any size: tool chats, agent traces, other scripts.

Chats keep the turns, tools, calls and results of real ones. What the user and the assistant say is
replaced by as much new text, in which no sentence repeats.
"""

import functools
import json
import random
import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

SMOL3 = "HuggingFaceTB/SmolLM3-3B"
BERT = "google-bert/bert-base-uncased"

Record = dict[str, Any]

# For a to z. Each has letters with a dot that NFC takes apart, and vowel signs.
_SCRIPTS = [
    str.maketrans(string.ascii_lowercase, letters)
    for letters in (
        "ाबचदे\u095eगहिजकलमनोप\u0958रसतुव\u095c्य\u095b",
        "াবচদেফগহিজকলমনোপখরসতুভ\u09dc্\u09dfঝ",
    )
]


class Writer:
    """Makes records from the real sentences, and from the folders of real files."""

    def __init__(self, sentences: list[str], data: Path, samples: Path) -> None:
        self._chance, self._data, self._samples = random.Random(0), data, samples
        self._words = [it.split() for it in sentences if it.count(" ") > 3]
        self._chinese = [it for it in sentences if " " not in it and not it.isascii()]

    def sentence(self) -> str:
        """The start of one real sentence and the end of another. One in three has a new word."""
        first, second = self._chance.choices(self._words, k=2)
        start, end = first[: len(first) // 2], second[len(second) // 2 :]
        if self._chance.random() < 1 / 3:
            start.append(first[-2][:4] + second[1][-4:])
        return " ".join(start + end)

    def text(self, characters: float) -> str:
        sentences = [self.sentence()]
        while (characters := characters - len(sentences[-1])) > 50:
            sentences.append(self.sentence())
        return " ".join(sentences)

    def some_text(self, mean: int) -> str:
        return self.text(self._chance.expovariate(1 / mean))

    def tool_chat(self) -> Record:
        """One of Glaive's. Half of them have a list of tools that no other has."""
        real, messages = self._chance.choice(self._glaive), []
        for turn in real["conversations"]:
            if turn["from"] == "function_call":
                call = {"type": "function", "function": json.loads(turn["value"])}
                messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            elif turn["from"] == "observation":
                messages.append({"role": "tool", "content": turn["value"]})
            else:
                role = "user" if turn["from"] == "human" else "assistant"
                messages.append({"role": role, "content": self.text(len(turn["value"]))})
        tools = json.loads(real["tools"])
        if self._chance.random() < 0.5:
            tools[0]["description"] = self.sentence()
        return {"messages": messages, "tools": [{"type": "function", "function": t} for t in tools]}

    def agent_trace(self) -> Record:
        """The start of one of tau-bench's and the end of another, so that their shapes differ."""
        first, second = (it["traj"] for it in self._chance.choices(self._tau, k=2))
        stop, start = (
            self._chance.choice([at for at, it in enumerate(trace) if it["role"] == "user"])
            for trace in (first, second[:-2])
        )
        messages = [dict(message) for message in first[:stop] + second[start:]]
        if not any(it["role"] == "assistant" and "tool_calls" not in it for it in messages):
            return self.agent_trace()
        while messages[-1]["role"] != "assistant" or "tool_calls" in messages[-1]:
            messages.pop()
        for message in messages:
            if "tool_calls" in message:
                message["content"] = None
            elif message["role"] in ("user", "assistant"):
                message["content"] = self.text(len(message["content"]))
        return {"messages": messages}

    def reasoning_chat(self) -> Record:
        answer = {"content": self.some_text(500), "reasoning_content": self.some_text(2000)}
        request = {"role": "user", "content": self.some_text(300)}
        return {"messages": [request, {"role": "assistant", **answer}]}

    def plain_chat(self, write: Callable[[int], str] | None = None) -> Record:
        turns = [("user", 200), ("assistant", 600)] * self._chance.randint(1, 4)
        write = write or self.some_text
        return {"messages": [{"role": role, "content": write(size)} for role, size in turns]}

    def indic_chat(self) -> Record:
        """English words in the letters of Hindi or Bengali."""
        script = self._chance.choice(_SCRIPTS)

        def write(mean: int) -> str:
            text = self.some_text(mean // 2).lower().translate(script)
            return "क" + text  # No text begins with a vowel sign.

        return self.plain_chat(write)

    def chinese_chat(self) -> Record:
        def sentence() -> str:
            first, second = self._chance.choices(self._chinese, k=2)
            return first[: len(first) // 2] + second[len(second) // 2 :]

        return self.plain_chat(lambda mean: "".join(sentence() for _ in range(mean // 150)))

    def completion(self) -> Record:
        return {"prompt": self.some_text(400), "completion": " " + self.some_text(800)}

    def labelled_text(self) -> Record:
        return {"text": self.some_text(1000), "label": self._chance.randrange(5)}

    @functools.cached_property
    def _glaive(self) -> list[Record]:
        chats = json.loads((self._data / "glaive_toolcall_en_demo.json").read_bytes())
        return [
            it for it in chats if it["tools"] != "[]" and it["conversations"][-1]["from"] == "gpt"
        ]

    @functools.cached_property
    def _tau(self) -> list[Record]:
        return list(json.loads((self._samples / "tau_airline.json").read_bytes()))


@dataclass(frozen=True)
class Work:
    record: Callable[[Writer], Record]
    # One of TRL's chat templates, over SmolLM3's vocabulary.
    template: str = "llama3_1"
    suffix: str = ".jsonl"


def write_input(path: Path, record: Callable[[], Record], size: float) -> None:
    """Records that take `size` bytes as JSONL."""
    lines = []
    while size > 0:
        lines.append(json.dumps(record(), ensure_ascii=False).encode() + b"\n")
        size -= len(lines[-1])
    if path.suffix == ".parquet":
        pq.write_table(
            pa.Table.from_pylist(list(map(json.loads, lines))), path, row_group_size=1000
        )
    else:
        path.write_bytes(b"".join(lines))


def save_tokenizer(template: str, folder: Path) -> None:
    """SmolLM3's vocabulary with a template's control tokens, and under Qwen's with its NFC."""
    from tokenizers.normalizers import NFC
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL3)
    templates = Path(find_spec("trl").origin).parent / "chat_templates"
    tokenizer.chat_template = (templates / f"{template}.jinja").read_text(encoding="utf-8")
    tags = sorted(set(re.findall(r"<\|\w+\|>", tokenizer.chat_template)))
    tokenizer.add_tokens(tags, special_tokens=True)
    if template.startswith("qwen"):
        tokenizer.backend_tokenizer.normalizer = NFC()
    tokenizer.save_pretrained(folder)
