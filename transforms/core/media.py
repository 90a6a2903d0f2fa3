"""The parts of a message that are not text.

A message's `content` stays one string. Each such part stands in it as `PART`, and is listed under
the message's `media`. So text costs nothing more, and audio would be one more class here.
"""

import base64
import copy
from typing import ClassVar, NamedTuple

import xxhash

from tokenloom.transforms.core.rejects import Reason

# A noncharacter, which Unicode keeps for a program's own use.
PART = "\ufdd0"
# The counter of the records that name an image's file or address.
NAMED_IMAGES = "records_naming_images"


# How the files of the usual formats begin.
_MEDIA_TYPES = {b"\xff\xd8\xff": "jpeg", b"\x89PNG": "png", b"GIF8": "gif", b"RIFF": "webp"}


def media_type(data: bytes) -> str | None:
    return next(
        (f"image/{it}" for start, it in _MEDIA_TYPES.items() if data.startswith(start)), None
    )


def data_url(data: bytes) -> str:
    """
    >>> data_url(b"GIF89a")
    'data:image/gif;base64,R0lGODlh'
    """
    return f"data:{media_type(data) or 'image/*'};base64,{base64.b64encode(data).decode()}"


class Expansion(NamedTuple):
    """An image's text with each run of the image token written once, and the runs' lengths.

    Encoding that and repeating the ids is as exact as encoding the whole, and far quicker. Ids
    cannot be spliced into an encoded row, since a frame's line breaks merge with those beside it.
    """

    text: str = ""
    runs: tuple[int, ...] = ()


class Image:
    """Equal to another with the same bytes, whatever their names. It is never changed.

    It is no dataclass, since MessagePack would then take it, name and all, into a record's hash.
    """

    kind: ClassVar[str] = "image"

    def __init__(
        self, name: str = "", data: bytes | None = None, fault: tuple[Reason, str] | None = None
    ) -> None:
        # The path or the address, as the record gives it. Empty for bytes without a name.
        self.name = name
        # None until its file is loaded. `fault` says why it could not be.
        self.data, self.fault = data, fault
        self.identity = name if data is None else xxhash.xxh3_128_hexdigest(data)
        # Empty until it has been checked.
        self.expansion = Expansion()

    def expanded(self, expansion: Expansion) -> "Image":
        image = copy.copy(self)
        image.expansion = expansion
        return image

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Image) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        """Spells the image by its bytes' hash, since a record's hash for deduplication comes from
        it."""
        return f"Image({self.identity!r})"
