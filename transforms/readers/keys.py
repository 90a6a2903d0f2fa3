"""What decides whether work can be reused: one rule, for a unit and for a whole input."""

from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.units import Input, files_state


def unit_key(input: Input, reading: ReadSettings, *content: object) -> str:
    """Covers all that shapes a unit's rows. `content` stands for the bytes that were read."""
    return fingerprint(reading.settings_hash, input.settings, *content)


def signature(input: Input, reading: ReadSettings) -> str | None:
    """The same for two inputs only if they give the same unit keys. None where that is unknown.

    It is a unit's key with what decides the bytes in their place: the files, where they are cut,
    and which columns are read. So the driver can tell without reading.
    """
    if input.shaping.runs_code or not all(file.identity for file in input.files):
        return None
    key = unit_key(input, reading, reading.also_read, input.has_few_units)
    return f"{files_state(input)}-{key}"
