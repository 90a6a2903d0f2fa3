"""How the time for one chat grows with its messages, under Qwen3's template.

That template rewrites earlier turns, so a plain chat gives a row for each answer.
"""

import random
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, print_header, print_row
from benchmarks.corpus import WORKLOADS

SIZES = (200, 400, 500, 800, 5000)
MAX_LENGTH = 1024
_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "search", "parameters": _QUERY}}]


def long_chats(bench: Bench) -> None:
    """In this process and by CPU time, since starting a run takes longer than most of these."""
    import msgspec

    from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
    from tokenloom.transforms.core.choices import Task
    from tokenloom.transforms.core.records import Conversation, Records
    from tokenloom.transforms.core.rules import Rules
    from tokenloom.transforms.storage import Storage
    from tokenloom.transforms.tokenize import RecordTokenizer

    template = Path(find_spec("trl").origin).parent / "chat_templates" / "qwen3.jinja"
    staged = msgspec.structs.replace(
        stage_tokenizer(WORKLOADS["chat"].tokenizer, Storage()),
        chat_templates={"default": template.read_text(encoding="utf-8")},
    )

    def measured(chat: Conversation) -> tuple[float, int, int]:
        tokenizer = RecordTokenizer(staged, Rules(Task.SFT, MAX_LENGTH), Storage())
        started = time.process_time()
        result = tokenizer.tokenize(Records([chat], [1]))
        seconds = time.process_time() - started
        assert not result.rejects, result.rejects
        return seconds, result.rows.num_rows, int(result.metadata["tokens"].to_numpy().sum())

    title = f"One long chat, at a max length of {MAX_LENGTH:,}"
    print_header(title, "Chat", "Messages", "Rows", "Tokens", "CPU s", "Against a tenth")
    for kind in ("plain", "with reasoning", "agent trace", "agent trace, inline reasoning"):
        times = {}
        for size in SIZES:
            messages = list(_messages(kind, size, bench.sentences))
            chat = Conversation(messages, _TOOLS if "agent" in kind else None)
            times[size], rows, tokens = min(measured(chat) for _ in range(2))
            growth = f"{times[size] / times[size // 10]:.1f}x" if size // 10 in times else ""
            print_row(kind, f"{size:,}", f"{rows:,}", f"{tokens:,}", f"{times[size]:.2f}", growth)


def _messages(kind: str, size: int, sentences: list[str]) -> Iterator[Any]:
    rng = random.Random(0)

    def text() -> str:
        return rng.choice(sentences)[:200]

    def answer(content: str, **more: Any) -> dict[str, Any]:
        if "inline" in kind:
            content = f"<think>\n{text()}\n</think>\n\n{content}"
        elif kind != "plain":
            more["reasoning_content"] = text()
        return {"role": "assistant", "content": content, **more}

    yield {"role": "user", "content": text()}
    for _ in range(size // 2 - 1):
        if "agent" in kind:
            function = {"name": "search", "arguments": {"query": text()}}
            call = {"type": "function", "function": function}
            yield answer(rng.choice(["", text()]), tool_calls=[call])
            yield {"role": "tool", "content": text()}
        else:
            yield answer(text())
            yield {"role": "user", "content": text()}
    yield answer(text())
