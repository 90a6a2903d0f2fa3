"""Numbers that remember how they were written."""

from typing import Self


class SpelledFloat(float):
    """A float everywhere, as in a tool's arguments, but with its text for use as an answer.

    >>> number = parse_float("1.50")
    >>> number, number.spelling
    (1.5, '1.50')
    """

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.spelling,)


def parse_float(spelling: str) -> float:
    """A plain float wherever Python would spell it the same."""
    number = float(spelling)
    return number if repr(number) == spelling else SpelledFloat(spelling)
