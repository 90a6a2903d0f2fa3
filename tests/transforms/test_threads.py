"""What the threads of one worker share gives each of them what it gives a thread alone."""

import random
import string
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.templates import source
from tests.transforms.chat.chats import TOOLS, assistant, call, chat, renderer_of, result, user
from tests.transforms.encoders.families import FAMILIES, as_lists, random_boundaries
from tokenloom.transforms.chat.sandbox.limits import MOST_STEPS
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.encoders.audit import AuditedEncoder
from tokenloom.transforms.encoders.fast import gigatoken, word_cache
from tokenloom.transforms.encoders.loading import Encoders
from tokenloom.transforms.encoders.text_column import TextColumn
from tokenloom.transforms.shaping import shape

pytestmark = pytest.mark.slow


def in_threads(function, items):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(function, items))
    finally:
        sys.setswitchinterval(interval)


def new_words(chance, count):
    letters = string.ascii_lowercase + "é"
    return " ".join("".join(chance.choices(letters, k=chance.randint(1, 6))) for _ in range(count))


@pytest.mark.parametrize("family", ["gpt2", "nfc", "mistral", "bert", "t5"])
def test_each_encoder(family, monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 2000)
    monkeypatch.setattr(gigatoken, "_RELOAD_AFTER", 20_000)
    encoders, chance = Encoders(FAMILIES[family][1]()), random.Random(0)
    batches = [[new_words(chance, 20) + " e\u0301" for _ in range(10)] for _ in range(60)]
    columns = [TextColumn.of(texts, random_boundaries(texts)) for texts in batches]
    expected = [as_lists(encoders.reference.encode_column(it)) for it in columns]
    for encoder in encoders.fast, AuditedEncoder(encoders.fast, encoders.reference):
        assert list(map(as_lists, in_threads(encoder.encode_column, columns))) == expected
    assert list(map(as_lists, in_threads(encoders.reference.encode_column, columns))) == expected

    def literally(texts):
        rows = [
            (text, marks, ()) for text, marks in zip(texts, random_boundaries(texts), strict=True)
        ]
        return as_lists(encoders.literal.encode(rows))

    assert in_threads(literally, batches) == expected


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss"])
def test_the_renderer_while_it_probes_and_compiles(name):
    chance, chats = random.Random(0), []
    for number in range(300):
        turns = [user(new_words(chance, 5))]
        if has_tools := number % 2:
            turns += [assistant("", tool_calls=[call(city=str(number))]), result(f"{number} C")]
        for _ in range(number % 3):
            turns += [assistant(new_words(chance, 5)), user(new_words(chance, 5))]
        tools = TOOLS[: 1 + number % 4 // 2] if has_tools else None
        chats.append(chat(*turns, assistant(f"Yes, {number}."), tools=tools))
    expected = list(map(renderer_of(source(name)).render, chats))
    assert in_threads(renderer_of(source(name)).render, chats) == expected


def test_a_template_that_is_stopped_in_one_thread_goes_on_in_the_others():
    renderer = renderer_of(
        "{% for m in messages %}{% if m.content == 'loop' %}"
        f"{{% for a in range({MOST_STEPS // 500}) %}}{{% for b in range(1000) %}}"
        "{% endfor %}{% endfor %}{% endif %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    )

    def outcome(request):
        try:
            return renderer.render(chat(user(request), assistant("Yes.")))[0].text
        except Rejected as rejected:
            return rejected.detail

    requests = [f"No. {number}" if number % 50 else "loop" for number in range(300)]
    for request, text in zip(requests, in_threads(outcome, requests), strict=True):
        assert ("was stopped" if request == "loop" else f"<|im_start|>{request}<|im_end|>") in text


def test_expressions():
    each = "{% for word in words %}{{ n }}{{ word }}{% endfor %}"
    shaping = Shaping(where="n % 3 != 0", set=(("text", each),))

    def texts(start):
        records = [{"n": n, "words": ["a", "b"]} for n in range(start, start + 30)]
        shaped = shape(RawRecords(records, list(range(1, 31)), [], 30), shaping)
        return [record["text"] for record in shaped.values]

    found = [text for part in in_threads(texts, range(0, 900, 30)) for text in part]
    assert found == [f"{n}a{n}b" for n in range(900) if n % 3]
