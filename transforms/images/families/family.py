"""What a family of vision models provides."""

from typing import Any, ClassVar, Self

import msgspec


class Family(msgspec.Struct, frozen=True, tag=True):
    """The settings of a processor, and its rule for the text that replaces an image's placeholder.

    A rule repeats the processor's floating-point steps in their order, since they decide where a
    side is rounded. It is checked against the real processor when the tokenizer is staged.
    """

    # The processors' class names.
    processors: ClassVar[tuple[str, ...]]
    # Whether the model keeps the examples of a packed row apart when they have images.
    packs: ClassVar[bool] = True

    # The token that the model replaces with the image's features.
    token: str

    @classmethod
    def of(cls, processor: Any) -> Self:
        raise NotImplementedError

    def text(self, width: int, height: int) -> str:
        """Raises ValueError, with the cause, for a size that the processor refuses."""
        raise NotImplementedError
