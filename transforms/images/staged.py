"""What workers know of a vision model's processor. It is part of the staged tokenizer."""

from typing import Any

import msgspec

from tokenloom.transforms.images.families import AnyFamily


class StagedProcessor(msgspec.Struct, frozen=True, kw_only=True):
    # Its class in transformers.
    name: str
    # Why it cannot be used here, with the remedy. Text is tokenized all the same.
    fault: str = ""
    # What the chat template writes for an image.
    placeholder: str = ""
    # The token that the model replaces with an image's features.
    token: str = ""
    token_id: int = -1
    # The special tokens that the template and the processor write around those.
    frame_ids: tuple[int, ...] = ()
    # None where no rule gives its ids, so that workers have to call the processor itself.
    family: AnyFamily | None = None
    arguments: dict[str, Any] = {}
    # Its config lets an image's tokens see each other, as in the larger Gemma 4. That fails in a
    # packed row as it does in Gemma 3.
    attends_both_ways: bool = False

    def token_count(self, width: int, height: int) -> int:
        """How often the image token stands for an image of this size. It needs a `family`."""
        assert self.family
        return self.family.text(width, height).count(self.token)

    @property
    def packs(self) -> bool:
        """Whether the model is known to keep packed examples with images apart."""
        return self.family is not None and self.family.packs and not self.attends_both_ways

    @property
    def packing_refusal(self) -> str:
        return (
            f"The model of {self.name} is not known to treat packed examples with images as it "
            "treats each alone. Leave --pack out."
        )
