"""Small conversations, and renderers under any template."""

import functools
import tempfile
from datetime import date

import msgspec

from tests.templates import smol_with_every_tag, source
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.transforms.chat import ChatRenderer
from tokenloom.transforms.chat.compiled import USES_BEFORE_COMPILING
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.storage import Storage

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
    with tempfile.TemporaryDirectory() as folder:
        tokenizer().save_pretrained(folder)
        return stage_tokenizer(folder, Storage())


def staged(template, **changes):
    return msgspec.structs.replace(
        staged_vocabulary(), **{"chat_templates": {"default": template}, **changes}
    )


def rules(**options):
    return Rules(Task.SFT, **{"date": date.today().isoformat(), **options})


def renderer_of(template, **options):
    return ChatRenderer(staged(template), rules(**options))


@functools.cache
def stock(name, **options):
    return renderer_of(source(name), **options)


def warmed(renderer, conversation):
    """After it has seen this shape often enough to compile it, if the template allows one."""
    for _ in range(USES_BEFORE_COMPILING):
        renderer.render(conversation)
    return renderer


def trained_texts(rows):
    return [[row.text[start:end] for start, end in row.trained] for row in rows]
