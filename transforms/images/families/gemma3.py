"""Gemma 3: a run of one length, between line breaks that merge with those of the text."""

from typing import Any, Self

from tokenloom.transforms.images.families.family import Family


class Gemma3(Family, frozen=True):
    processors = ("Gemma3Processor",)
    # In a packed row with images, transformers lets its text see later text.
    packs = False

    opening: str
    closing: str
    count: int

    @classmethod
    def of(cls, processor: Any) -> Self:
        names = processor.tokenizer
        return cls(names.image_token, names.boi_token, names.eoi_token, processor.image_seq_length)

    def text(self, width: int, height: int) -> str:
        return f"\n\n{self.opening}{self.token * self.count}{self.closing}\n\n"
