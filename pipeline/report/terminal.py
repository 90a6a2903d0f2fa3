"""Printing for people. Users' text is never markup, and its control characters are spelled out."""

import io
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tokenloom.transforms.core.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

# A label, and the text beside it.
Line = tuple[str, str]

_LABEL_STYLES = {"Warning": "bold yellow", "Problem": "bold red", "Note": "bold cyan"}


def open_console() -> "Console":
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False)


def table(lines: Iterable[Line], heading: str = "") -> str:
    """Wrapped and coloured for a terminal. In a log each line stays whole, for grep."""
    lines = [(label, printable(text)) for label, text in lines]
    heading = printable(heading)
    if sys.stdout.isatty():
        return _styled(lines, heading)
    width = max((len(label) for label, _ in lines), default=0)
    body = "\n".join(f"{label:<{width}}  {text}" for label, text in lines)
    return "\n\n".join(filter(None, (heading, body)))


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(part: float, whole: float) -> str:
    """Never rounds some to none, or most to all.

    >>> share(1, 8), share(1, 5000), share(4999, 5000), share(0, 0), share(3, 3)
    ('12.5%', '<0.1%', '>99.9%', '0%', '100%')
    """
    if not part or not whole:
        return "0%"
    text = f"{part / whole:.1%}"
    return "100%" if part == whole else {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


def listed(items: Iterable[str], most: int = 8) -> str:
    """
    >>> listed("abcd", most=2)
    'a, b and 2 more'
    """
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def _styled(lines: list[Line], heading: str) -> str:
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in lines:
        grid.add_row(Text(label, _LABEL_STYLES.get(label, "dim")), text)
    console = open_console()
    with console.capture() as captured:
        if heading:
            console.print(heading, style="bold", end="\n\n", soft_wrap=True)
        console.print(grid)
    return captured.get().rstrip("\n")
