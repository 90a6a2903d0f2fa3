"""Files to raw records: `split` a file into units, `load` each on a worker, and `parse` it."""

from typing import TYPE_CHECKING, Any

from tokenloom.transforms.readers.settings import Limits

if TYPE_CHECKING:
    from tokenloom.transforms.readers.units import Unit, UnitBytes, head, load, split

__all__ = ["Limits", "Unit", "UnitBytes", "head", "load", "split"]


def __getattr__(name: str) -> Any:
    """Late, so that the command line can import `Limits` without NumPy."""
    if name not in __all__:
        raise AttributeError(name)
    from tokenloom.transforms.readers import units

    return getattr(units, name)
