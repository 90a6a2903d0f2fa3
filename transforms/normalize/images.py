"""Takes a record's images from its fields and from its messages' parts. It reads no file."""

import base64
import functools
import re
from typing import Any
from urllib.parse import unquote_to_bytes

from tokenloom.transforms.core.media import Image
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.unused import (
    UnusedFields,
    holds_media,
    ignore_flag,
    is_media_address,
    media_reject,
)
from tokenloom.transforms.normalize.values import folded_keys, kind_of, quoted, snake_case, unpacked

# While a record is read, each image part stands in its text as a surrogate, which no text holds.
# This one is a part without an image, which takes the next of the record's list.
SLOT = "\udfff"
_FIRST_STAND_IN = 0xD800
_MOST_IMAGES = 2000

_FIELD = re.compile(
    r"(?:input_)?(?P<word>image|img|picture|photo|screenshot)s?"
    r"(?:_?(?P<holds>bytes|base_?64|b_?64|data|list|path|file_?path|file|file_?name|url|uri|name|id)s?)?"
    r"(?:_?(?P<number>\d+))?"
)
_PART = re.compile(r"(input_)?image(_url|_path)?|inline_data|file_data")
# The keys under which a part or an object has its image, best first.
_SOURCES = (
    *("image", "image_url", "image_path", "source", "inline_data", "file_data"),
    *("bytes", "base64", "data", "path", "url", "file_uri", "src", "value"),
)
_ENCODED = ("bytes", "base64", "data")
# How a JPEG, a PNG, a GIF and a WebP begin in base64.
_BASE64 = ("/9j/", "iVBORw0K", "R0lGOD", "UklGR")
_SHORTEST_BASE64 = 40


class RecordImages:
    """The images of the record that is being read. `field` is what --column names as the media."""

    def __init__(self, field: str | None, unused: UnusedFields) -> None:
        self._field, self._unused = field, unused
        # From the record's fields, in order, and the first of those fields.
        self.listed: list[Image] = []
        self.listed_in = ""
        # From its parts, each with the character that stands for it.
        self.stand_ins: dict[Image, str] = {}
        self.are_present = False

    def take_fields(self, record: dict[str, Any]) -> dict[str, Any]:
        """Starts on a record, and returns it without the fields that list its images."""
        self.listed, self.stand_ins, self.are_present = [], {}, False
        for keys, others in _candidates(tuple(record), self._field):
            filled = [key for key in keys if holds_media(record[key], by_name=True)]
            if not filled or (keys == ("file_name",) and not is_media_address(record["file_name"])):
                continue
            self.listed = [image for key in filled for image in _images(record[key], key)]
            self.listed_in, self.are_present = filled[0], True
            for key in others:
                self._unused.add(key)
            taken = {*keys, *others, *self._same_for_rejected(record)}
            # A named field has to stay, for the layout to find it.
            kept = {key: value for key, value in record.items() if key not in taken}
            return kept | dict.fromkeys(keys if self._field else ())
        return record

    def take_part(self, part: dict[str, Any], kind: str, path: str) -> str:
        """Removes the image from a message's part, and returns what stands for it in the text."""
        key = next((key for key in _SOURCES if holds_media(part.get(key), by_name=True)), None)
        source = {key: part.pop(key)} if key else {}
        if not _PART.fullmatch(kind) or not _media_type(source).startswith("image"):
            raise media_reject(kind, path)
        self.are_present = True
        for described in ("index", "detail", "mime_type", "media_type", "path"):
            part.pop(described, None)
        if not source:
            return SLOT
        stand_in = chr(_FIRST_STAND_IN + len(self.stand_ins))
        stand_in = self.stand_ins.setdefault(_image(source, path), stand_in)
        check_image_count(len(self.stand_ins))
        return stand_in

    def _same_for_rejected(self, record: dict[str, Any]) -> list[str]:
        """ms-swift's `rejected_images`, where they are the prompt's own."""
        keys = [key for key in record if snake_case(key) in ("rejected_images", "rejected_image")]
        for key in keys:
            if holds_media(record[key], by_name=True) and _images(record[key], key) != self.listed:
                raise Rejected(
                    Reason.INVALID_FIELD,
                    f"{quoted(key)} differs from {quoted(self.listed_in)}, and both answers of a "
                    f"pair share one prompt. To give both the same images, add {ignore_flag(key)}",
                )
        return keys


def check_image_count(count: int) -> None:
    if count > _MOST_IMAGES:
        raise Rejected(Reason.RECORD_TOO_LARGE, f"It has over {_MOST_IMAGES:,} images. Split it.")


@functools.lru_cache(maxsize=1024)
def _candidates(
    keys: tuple[str, ...], named: str | None
) -> list[tuple[tuple[str, ...], list[str]]]:
    """The groups of fields that may list the images, best first, each with those that then only
    describe the same images.

    >>> _candidates(("image_url", "image_2", "image_1", "image_id"), None)[0]
    (('image_1', 'image_2'), ['image_url', 'image_id'])
    """
    if named is not None:
        return [((key,), []) for key in keys if named and snake_case(key) == snake_case(named)]
    found = {key: it for key in keys if (it := _FIELD.fullmatch(snake_case(key)))}
    groups: dict[tuple[str, str], list[str]] = {}
    for key in sorted(found, key=lambda key: int(found[key]["number"] or -1)):
        if (holds := found[key]["holds"] or "") != "id":
            groups.setdefault((holds, found[key]["word"]), []).append(key)

    def describing(group: list[str], word: str) -> list[str]:
        same = [key for key in found if found[key]["word"] == word and found[key]["holds"]]
        return [key for key in (*same, "file_name") if key in keys and key not in group]

    best_first = sorted(groups, key=lambda it: (bool(it[0]), it[0] in ("url", "uri", "name")))
    candidates = [(tuple(groups[it]), describing(groups[it], it[1])) for it in best_first]
    # The metadata of an image folder on the Hub.
    return candidates + [(("file_name",), [])] * ("file_name" in keys)


def _images(value: Any, field: str) -> list[Image]:
    if isinstance(value, str) and value.startswith(("[", "{")):
        value = unpacked(value)
    items = value if isinstance(value, list | tuple) else [value]
    return [_image(item, field) for item in items if holds_media(item, by_name=True)]


def _image(value: Any, field: str) -> Image:
    """
    >>> _image({"url": "data:image/png;base64,YQ=="}, "a").data, _image({"path": "a.png"}, "a").name
    (b'a', 'a.png')
    """
    if isinstance(value, bytes):
        return Image(data=value)
    if isinstance(value, str):
        if value[:5].lower() == "data:":
            header, _, body = value.partition(",")
            is_base64 = header.lower().endswith(";base64")
            return Image(data=_decoded(body, field) if is_base64 else unquote_to_bytes(body))
        if len(value) > _SHORTEST_BASE64 and value.startswith(_BASE64) and "." not in value:
            return Image(data=_decoded(value, field))
        return Image(value)
    keys = folded_keys(value) if isinstance(value, dict) else {}
    for key in _SOURCES:
        if source := keys.get(key):
            if key in _ENCODED and isinstance(source, str) and not source.startswith("data:"):
                source = _decoded(source, field)
            if isinstance(source, bytes):
                return Image(name if isinstance(name := keys.get("path"), str) else "", source)
            return _image(source, field)
    raise Rejected(
        Reason.INVALID_FIELD,
        f"{quoted(field)} holds {kind_of(value)} where an image should be: a path, an address, "
        'a data URL, bytes, or an object with "bytes" or "path".',
    )


def _decoded(text: str, field: str) -> bytes:
    try:
        # Line breaks are passed over, and so is padding that is not needed.
        return base64.b64decode(text + "==", altchars=b"-_")
    except ValueError:
        detail = f"An image in {quoted(field)} is not valid base64. Encode the file again."
        raise Rejected(Reason.IMAGE_DAMAGED, detail) from None


def _media_type(source: dict[str, Any]) -> str:
    """Gemini's parts of data can hold any kind of file."""
    inner = source.get("inline_data") or source.get("file_data")
    return str(folded_keys(inner).get("mime_type")) if isinstance(inner, dict) else "image"
