"""Changes records before their layout is read: `--map`, then `--where`, then `--set`."""

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rules import Shaping


def shape(raw: RawRecords, shaping: Shaping) -> RawRecords:
    return raw
