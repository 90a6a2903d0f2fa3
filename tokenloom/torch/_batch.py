"""What the collator returns."""

from typing import Any

import torch

from tokenloom.transforms.core.errors import UsageError


class CollatedBatch(dict[str, Any]):
    """A dict with `to`, since not all of its values are tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # accelerate's dispatcher cuts every tensor to the batch size and builds the batch anew.
        bounds = self.get("cu_seq_lens_q")
        if isinstance(bounds, torch.Tensor) and bounds[-1] != self["input_ids"].numel():
            raise UsageError(
                "A packed batch was cut up, and its boundaries no longer fit. With Trainer and a "
                'TokenStream, set accelerator_config={"dispatch_batches": False}.'
            )

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "CollatedBatch":
        moved = CollatedBatch()
        for name, value in self.items():
            is_tensor = isinstance(value, torch.Tensor)
            moved[name] = value.to(device, non_blocking=non_blocking) if is_tensor else value
        return moved
