"""The errors that reach a user as one message, without a traceback."""

import contextlib
import os
import re
from collections.abc import Iterator

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SENTENCE_END = re.compile(r"[.?!]\)?$")


class TokenloomError(Exception):
    """The run failed and published nothing. The message says where, what and what to do."""


class UsageError(TokenloomError):
    """The options are wrong, whatever the data holds."""


@contextlib.contextmanager
def naming_source(name: str | None) -> Iterator[None]:
    """Puts the name of a source, if there is one, before the message of any error."""
    try:
        yield
    except TokenloomError as error:
        if name is not None:
            error.args = (f"source {name}: {error}",)
        raise


def debugging() -> bool:
    return bool(os.environ.get("TOKENLOOM_DEBUG"))


def describe(error: BaseException) -> str:
    """Any failure as one message.

    >>> describe(OSError(28, "No space left on device", "out/a"))
    'out/a: No space left on device.'
    """
    if isinstance(error, TokenloomError):
        return str(error)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{str(error.strerror or error).rstrip('.')}."
    if isinstance(error, MemoryError):
        return "Out of memory. Try fewer --workers, or a smaller unit_size in the recipe."
    cause = str(error).strip().partition("\n")[0]
    return f"Unexpected {type(error).__name__}: {cause} (TOKENLOOM_DEBUG=1 shows where.)"


def sentences(*parts: str) -> str:
    """Messages as one. A dash follows one that ends in a flag, which a full stop would change.

    >>> sentences("It has an image.", "Add --column media=", "Nothing was published.")
    'It has an image. Add --column media= — Nothing was published.'
    """
    ended = (part if _SENTENCE_END.search(part) else f"{part} —" for part in parts[:-1])
    return " ".join([*ended, *parts[-1:]])


def printable(text: str) -> str:
    r"""Users' text with its control characters spelled out, so that it cannot steer a terminal.

    >>> print(printable("a\x1b[31m\nb"))
    a\x1b[31m\nb
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)
