"""Files to raw records: `split` a file into units, `load` each on a worker, and `parse` it.

The driver looks into a file with `head`, `stream`, `spread` and `class_names`.
"""

from tokenloom.transforms.readers.sampling import class_names, head, spread, stream
from tokenloom.transforms.readers.settings import Limits
from tokenloom.transforms.readers.units import Unit, UnitBytes, load, split

__all__ = [
    "Limits",
    "Unit",
    "UnitBytes",
    "class_names",
    "head",
    "load",
    "split",
    "spread",
    "stream",
]
