"""The images in messages and records."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from tokenloom.transforms.core.media import PART, Image
from tokenloom.transforms.core.records import (
    Conversation,
    Judged,
    Message,
    Pair,
    Prompt,
    Ranking,
    Record,
)


def parts_of(message: Message) -> list[dict[str, Any]]:
    """The content as the typed parts that chat templates and trainers take.

    >>> parts_of({"role": "user", "content": f"{PART}Who?", "media": [Image("a.png")]})
    [{'type': 'image'}, {'type': 'text', 'text': 'Who?'}]
    """
    if not (media := message.get("media")):
        return [{"type": "text", "text": message["content"]}]
    first, *others = message["content"].split(PART)
    parts = [{"type": "text", "text": first}]
    for medium, text in zip(media, others, strict=False):
        parts += {"type": medium.kind}, {"type": "text", "text": text}
    return [part for part in parts if part.get("text") != ""]


def with_parts(message: Message) -> dict[str, Any]:
    """A message with typed parts as its content, and without the files. In a chat with images TRL
    needs every message so, or it adds the images once more to the first that is a string."""
    others = {key: value for key, value in message.items() if key != "media"}
    return others | {"content": parts_of(message)}


def longest_text(message: Message) -> tuple[str, str, str]:
    """The content before, of and after its longest text part, which is all that may be cut."""
    if "media" not in message:
        return "", message["content"], ""
    texts = message["content"].split(PART)
    at = max(range(len(texts)), key=lambda at: len(texts[at].strip()))
    return PART.join([*texts[:at], ""]), texts[at], PART.join(["", *texts[at + 1 :]])


def images_in(messages: Iterable[Message]) -> list[Image]:
    return [image for message in messages if "media" in message for image in message["media"]]


def chats_of(record: Record | str) -> Iterator[Conversation]:
    match record:
        case Conversation():
            yield record
        case Pair():
            yield from chats_of(record.chosen)
            yield from chats_of(record.rejected)
        case Ranking():
            for pair in record.pairs:
                yield from chats_of(pair)
        case Judged():
            yield from chats_of(record.example)
        case Prompt():
            yield from chats_of(record.request)


def images_of(record: Record) -> list[Image]:
    """The record's distinct images, in order."""
    images = []
    for chat in chats_of(record):
        images += images_in(chat.messages)
    return images and list(dict.fromkeys(images))


def image_bytes(record: Record) -> int:
    """Of its largest chat, in which an image counts as often as it is shown."""
    sizes = (
        sum(len(it.data or b"") for it in images_in(chat.messages)) for chat in chats_of(record)
    )
    return max(sizes, default=0)


def with_each_image(record: Any, change: Callable[[Image], Image]) -> Any:
    """A copy of a record of any kind, with what `change` makes of each image."""
    match record:
        case Conversation():
            messages = [
                {**it, "media": list(map(change, it["media"]))} if "media" in it else it
                for it in record.messages
            ]
            return replace(record, messages=messages)
        case Pair():
            return Pair(*(with_each_image(it, change) for it in (record.chosen, record.rejected)))
        case Ranking():
            return Ranking(tuple(with_each_image(pair, change) for pair in record.pairs))
        case Judged():
            return replace(record, example=with_each_image(record.example, change))
        case Prompt():
            return Prompt(with_each_image(record.request, change))
    return record
