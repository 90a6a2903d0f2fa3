"""An output as PyTorch datasets, and their rows as batches."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        'tokenloom.torch needs PyTorch. Install it, or tokenloom with its "torch" extra.',
        name="torch",
    )

from tokenloom.torch._collator import Collator
from tokenloom.torch._dataset import TokenDataset
from tokenloom.torch._stream import TokenStream
from tokenloom.torch._weighted_loss import WeightedLoss

__all__ = ["Collator", "TokenDataset", "TokenStream", "WeightedLoss"]
