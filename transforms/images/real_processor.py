"""The model's own processor from transformers: the reference for each family's rule, and the slow
way for any other family. Nothing else in `transforms` imports transformers."""

import tempfile
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenloom.transforms.storage import Storage, is_local, join

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

# The names under which processors say which tokens are an image's.
TYPE_IDS = ("token_type_ids", "mm_token_type_ids")


class RealProcessor:
    """A processor from transformers. `arguments` are those of --processor-argument."""

    def __init__(self, processor: Any, arguments: Mapping[str, Any]) -> None:
        self.processor = processor
        self.placeholder = str(processor.image_token)
        # A processor's own defaults for a call win over what its image processor was made with.
        defaults = getattr(processor, "images_kwargs", None) or {}
        self._arguments = {key: value for key, value in arguments.items() if key in defaults}

    @classmethod
    def load(
        cls, folder: str, files: Sequence[str], storage: Storage, arguments: Mapping[str, Any]
    ) -> "RealProcessor":
        """From a staged tokenizer or an output's tokenizer/, local or in a bucket."""
        from transformers import AutoProcessor

        with tempfile.TemporaryDirectory(prefix="tokenloom-") as copy:
            if not is_local(folder):
                for name in files:
                    storage.write(join(copy, name), storage.read(join(folder, name)))
            local = folder if is_local(folder) else copy
            return cls(AutoProcessor.from_pretrained(local, trust_remote_code=False), arguments)

    def __call__(self, texts: list[str], pictures: "list[list[Picture]]") -> Any:
        """The processor's tensors for rendered texts, each with its own pictures."""
        return self.processor(
            text=texts,
            images=pictures,
            add_special_tokens=False,
            padding=True,
            return_tensors="pt",
            **self._arguments,
        )

    def ids(self, picture: "Picture") -> list[int]:
        """What one placeholder becomes. Raises ValueError for a picture that it refuses."""
        try:
            return list(self([self.placeholder], [[picture]])["input_ids"][0].tolist())
        except (RuntimeError, ZeroDivisionError, IndexError) as error:
            raise ValueError(str(error)) from error

    def text(self, picture: "Picture") -> str:
        backend = self.processor.tokenizer.backend_tokenizer
        return str(backend.decode(self.ids(picture), skip_special_tokens=False))
