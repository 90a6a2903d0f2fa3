"""Puts a record's images in their places in its messages."""

import re
from typing import Any

from msgspec.structs import replace

from tokenloom.transforms.core.media import NAMED_IMAGES, PART, Image
from tokenloom.transforms.core.records import Conversation, Document, Message, Record
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.images.messages import images_in
from tokenloom.transforms.normalize.finishing import first_example, for_each_example
from tokenloom.transforms.normalize.images import SLOT, RecordImages, check_image_count
from tokenloom.transforms.normalize.layout import Fields, Raw, Reading
from tokenloom.transforms.normalize.messages import holds_messages
from tokenloom.transforms.normalize.unused import media_reject
from tokenloom.transforms.normalize.values import is_blank, quoted

_OF_A_PART = "[\ud800-\udfff]"
# <image>, <|image|>, XTuner's <IMG_CONTEXT>, and numbered ones such as <image1> or <image 1>.
_IN_TEXT = r"<\|?(?:image|IMG_CONTEXT)(?:[ _-]?(?P<number>\d{1,4}))?\|?>"
_PARTS, _TEXTS = re.compile(_OF_A_PART), re.compile(_IN_TEXT)
_EITHER = re.compile(f"{_OF_A_PART}|{_IN_TEXT}")


def with_prompt_as_turn(record: Raw, fields: Fields) -> Raw:
    """The record with its plain prompt as a user turn, since only a template can show an image."""
    if not fields.prompt or is_blank(prompt := record[fields.prompt]) or holds_messages(prompt):
        return record
    return record | {fields.prompt: [{"role": "user", "content": prompt}]}


def with_images(record: Record, images: RecordImages, reading: Reading) -> Record:
    """A document stands without the pictures of its page."""
    if isinstance(record, Document):
        return record
    if not isinstance(first_example(record), Conversation):
        raise media_reject(images.listed_in)
    if any(image.data is None for image in (*images.listed, *images.stand_ins)):
        reading.counted.add(NAMED_IMAGES)

    def place(chat: Any) -> Conversation:
        placed: Conversation = replace(chat, messages=_placed(chat.messages, images))
        return placed

    return for_each_example(record, place)


def _placed(messages: list[Message], images: RecordImages) -> list[Message]:
    texts, listed = [message["content"] for message in messages], images.listed
    if any(PART in text for text in texts):
        detail = f"Its text holds U+{ord(PART):X}, which is no character. Remove that."
        raise Rejected(Reason.INVALID_TEXT, detail)
    # In an answer, "<image>" is something that the model says.
    patterns = [_PARTS if message["role"] == "assistant" else _EITHER for message in messages]
    of_parts = {stand_in: image for image, stand_in in images.stand_ins.items()}
    if listed and set(listed) == set(of_parts.values()):
        listed = []

    def open_places() -> list[re.Match[str]]:
        found = (
            it
            for pattern, text in zip(patterns, texts, strict=True)
            for it in pattern.finditer(text)
        )
        return [it for it in found if it[0] not in of_parts]

    if len(open_places()) != len(listed):
        texts = [
            text if it is _PARTS else _merged(text)
            for it, text in zip(patterns, texts, strict=True)
        ]
    if listed and not of_parts and not open_places():
        first = next((at for at, it in enumerate(messages) if it["role"] == "user"), None)
        if first is not None:
            texts[first] = SLOT * len(listed) + texts[first]
    waiting = iter(_in_order(open_places(), listed, images.listed_in))
    placed = []
    for message, pattern, text in zip(messages, patterns, texts, strict=True):
        if media := [of_parts.get(it[0]) or next(waiting) for it in pattern.finditer(text)]:
            message = {**message, "content": pattern.sub(PART, text), "media": media}
        placed.append(message)
    check_image_count(len(images_in(placed)))
    return placed


def _merged(text: str) -> str:
    """XTuner gives an image both a part and a placeholder. The placeholder says where it goes."""
    parts = _PARTS.findall(text)
    if not parts or len(parts) != len(_TEXTS.findall(text)):
        return text
    return _TEXTS.sub(lambda _: parts.pop(0), _PARTS.sub("", text))


def _in_order(places: list[re.Match[str]], listed: list[Image], field: str) -> list[Image]:
    """The image of each place: by its number, from 0 or from 1, or else the next."""
    numbers = [int(number) for it in places if (number := it.groupdict().get("number"))]
    is_numbered = bool(numbers) and len(numbers) == len(places)
    first = int(0 not in numbers)
    if is_numbered and set(numbers) == set(range(first, first + len(listed))):
        return [listed[number - first] for number in numbers]
    if len(places) == len(listed):
        if numbers == sorted(set(numbers)):
            return listed
        raise Rejected(
            Reason.IMAGE_COUNT,
            f"The placeholders' numbers do not name each of the {len(listed)} images in "
            f"{quoted(field)}. Number them from 1, and leave out an image that none names.",
        )
    count = len(set(numbers)) if is_numbered else len(places)
    has = f"{quoted(field)} has {len(listed)}" if listed else "the record lists no image for them"
    raise Rejected(
        Reason.IMAGE_COUNT,
        f"The messages have placeholders for {count} image{'s' * (count != 1)}, and {has}. "
        "Give each image one placeholder, such as <image>.",
    )
