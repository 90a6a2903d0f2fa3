"""Checks each image of a record, and finds the text that replaces its placeholder."""

import functools
import re
import threading
from collections.abc import Callable

from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.media import Expansion, Image
from tokenloom.transforms.core.records import Record
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.images.checks import (
    MOST_BYTES_IN_A_RECORD,
    checked_size,
    image_reject,
    too_large_together,
    upright,
)
from tokenloom.transforms.images.messages import image_bytes, images_of, with_each_image
from tokenloom.transforms.images.real_processor import RealProcessor
from tokenloom.transforms.images.staged import StagedProcessor

_IMAGES_KEPT = 4096


@functools.lru_cache(maxsize=256)
def compact(text: str, token: str) -> Expansion:
    """
    >>> compact("<a><x><x><x><b><x>", "<x>")
    Expansion(text='<a><x><b><x>', runs=(3, 1))
    """
    run = re.compile(f"(?:{re.escape(token)})+")
    runs = tuple(len(found) // len(token) for found in run.findall(text))
    return Expansion(run.sub(lambda _: token, text), runs)


class Expander:
    """Finds the tokens that each image of a record becomes.

    `load` is called only for a processor that has no family.
    """

    def __init__(self, processor: StagedProcessor, load: Callable[[], RealProcessor]) -> None:
        self._processor, self._real = processor, functools.cache(load)
        # Many questions are often asked of one image.
        self._known: dict[str, Expansion] = {}
        # A tokenizer of transformers changes its own padding during a call.
        self._using_real = threading.Lock()

    def expanded(self, record: Record) -> Record:
        """The record with the `expansion` of each image. Raises `Rejected`."""
        if not images_of(record):
            return record
        if self._processor.fault:
            raise Rejected(Reason.UNSUPPORTED_MEDIA, self._processor.fault)
        if image_bytes(record) > MOST_BYTES_IN_A_RECORD:
            raise too_large_together()
        changed: Record = with_each_image(record, lambda it: it.expanded(self._of(it)))
        return changed

    def _of(self, image: Image) -> Expansion:
        if image.data is None:
            raise Rejected(*image.fault or (Reason.IMAGE_MISSING, "Its image was not loaded."))
        if known := self._known.get(image.identity):
            return known
        width, height = checked_size(image.name, image.data)
        try:
            if family := self._processor.family:
                text = family.text(width, height)
            else:
                with self._using_real:
                    text = self._real().text(upright(image.data))
        except ValueError as error:
            problem = (
                f"has {width} by {height} pixels, which the model's processor refuses: "
                f"{printable(str(error)[:150]).rstrip('.')}. Crop or pad it."
            )
            raise image_reject(Reason.IMAGE_DAMAGED, image.name, problem) from None
        if len(self._known) >= _IMAGES_KEPT:
            self._known.clear()
        expansion = self._known[image.identity] = compact(text, self._processor.token)
        return expansion
