"""Small conversations, and renderers under any template."""

import atexit
import functools
import shutil
import tempfile
from datetime import date

import msgspec

from tests.templates import smol_with_every_tag, source
from tests.transforms.tokenize.running import staged as staged_tokenizer
from tokenloom.transforms.chat import ChatRenderer
from tokenloom.transforms.chat.compiled import USES_BEFORE_COMPILING
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import Conversation, Records
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

CITY = {"type": "string", "description": "Where."}
PARAMETERS = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Looks it up.", "parameters": PARAMETERS},
    }
    for name in ("forecast", "tide_table")
]


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def call(number=0, **arguments):
    function = {"name": "forecast", "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(text, number=0):
    return {"role": "tool", "content": text, "tool_call_id": f"call{number:05}", "name": "forecast"}


def chat(*messages, tools=None, untrained=()):
    return Conversation(list(messages), tools, frozenset(untrained))


CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHAT = chat(user("Name a fruit."), assistant("Plum."))
tokenizer = functools.cache(smol_with_every_tag)


@functools.cache
def staged_vocabulary():
    """Exported in this process, which has imported transformers already."""
    parent = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, parent)
    folder = f"{parent}/smol"
    tokenizer().save_pretrained(folder)
    return staged_tokenizer(folder)


def staged(template, **changes):
    return msgspec.structs.replace(
        staged_vocabulary(), **{"chat_templates": {"default": template}, **changes}
    )


def rules(**options):
    return Rules(**{"task": Task.SFT, "date": date.today().isoformat(), **options})


def renderer_of(template, **options):
    return ChatRenderer(staged(template), rules(**options))


@functools.cache
def stock(name, **options):
    return renderer_of(source(name), **options)


def tokenized(name, *records, **options):
    """The rows and rejects of canonical records under TRL's template `name`."""
    lines = list(range(1, len(records) + 1))
    record_tokenizer = RecordTokenizer(staged(source(name)), rules(**options), Storage())
    return record_tokenizer.tokenize(Records(list(records), lines))


def warmed(renderer, conversation):
    """After it has seen this shape often enough to compile it, if the template allows one."""
    for _ in range(USES_BEFORE_COMPILING):
        renderer.render(conversation)
    return renderer


def trained_texts(rows):
    return [[row.text[start:end] for start, end in row.trained] for row in rows]
