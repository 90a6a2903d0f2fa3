"""One side of a pair, which may be a text, messages, or a whole record of its own."""

from typing import Any

import msgspec

from tokenloom.transforms.core.records import Completion, Conversation
from tokenloom.transforms.normalize.conversations import read_answer, with_system_and_tools
from tokenloom.transforms.normalize.layout import Fields, Layout, Raw, Reading
from tokenloom.transforms.normalize.layouts import chat, instruction, prompt_completion, providers
from tokenloom.transforms.normalize.messages import holds_messages, read_messages
from tokenloom.transforms.normalize.values import as_answer, folded_keys, is_blank, unpacked

_LAYOUTS = (
    *(prompt_completion.LAYOUT, instruction.LAYOUT, prompt_completion.WITH_OUTPUT, chat.LAYOUT),
    *(providers.GEMINI, instruction.WITH_QUERY, instruction.WITH_INPUT),
)


class Side(msgspec.Struct, frozen=True, gc=False):
    """One answer of a pair, and the path that names it.

    `value` is as the record has it, or the example that `whole_sides` made of it.
    """

    value: Any
    field: str

    def text(self) -> str:
        return as_answer(self.value, self.field)

    def turns(self, reading: Reading) -> Conversation:
        if isinstance(self.value, Conversation):
            return self.value
        return read_answer(self.value, self.field, reading)


def whole_sides(chosen: Side, rejected: Side, fields: Fields) -> tuple[Side, Side]:
    """Reads sides such as {"messages": [...]} as examples. Any others stay as they are.

    After a prompt, JSON in a string is an answer, unless it holds a chat.
    """
    sides = chosen, rejected
    if not all(_starts_an_object(side.value) for side in sides):
        return sides
    records = [unpacked(side.value) for side in sides]
    if not all(isinstance(it, dict) and it.keys().isdisjoint(("role", "from")) for it in records):
        return sides
    records = [{k: v for k, v in folded_keys(it).items() if not is_blank(v)} for it in records]
    layouts = [layout for layout in map(_layout_of, records) if layout]
    has_prompt = fields.prompt or fields.instruction or fields.messages
    is_text = has_prompt and isinstance(chosen.value, str)
    if len(layouts) < 2 or (is_text and not all(map(_is_chat, layouts))):
        return sides
    better, worse = (
        Side(_read(record, layout, side.field, fields.reading), side.field)
        for side, record, layout in zip(sides, records, layouts, strict=True)
    )
    return better, worse


def _starts_an_object(value: Any) -> bool:
    return value.lstrip().startswith("{") if isinstance(value, str) else isinstance(value, dict)


def _is_chat(layout: Layout) -> bool:
    return layout is chat.LAYOUT or layout is providers.GEMINI


def _layout_of(keys: Raw) -> Layout | None:
    fitting = (
        layout
        for layout in _LAYOUTS
        if all(not keys.keys().isdisjoint(names) for names in layout.required.values())
    )
    return next(fitting, None)


def _read(keys: Raw, layout: Layout, field: str, reading: Reading) -> Completion | Conversation:
    record, paths = {}, {}
    for role, names in {**layout.required, **layout.optional}.items():
        if name := next((name for name in names if name in keys), None):
            paths[role.value] = f"{field}.{name}"
            record[f"{field}.{name}"] = keys.pop(name)
    reading.unused.add_leftovers(keys, field)
    fields = Fields(reading, **paths)
    if _is_chat(layout) and not fields.output and holds_messages(record[fields.messages]):
        # These may be the answer alone, where the pair has a prompt of its own.
        turns = read_messages(record[fields.messages], fields.messages, reading)
        return with_system_and_tools(turns, record, fields)
    example = layout.build(record, fields)
    assert isinstance(example, Completion | Conversation)
    return example
