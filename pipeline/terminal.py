"""Printing for people. Users' text is never markup, and its control characters are spelled out."""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tokenloom.transforms.core.errors import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

# A label, and the text beside it.
Line = tuple[str, str]

_NEVER_WRAPS = 1_000_000
_LABEL_STYLES = {"Warning": "bold yellow", "Problem": "bold red", "Note": "bold cyan"}


def open_console() -> "Console":
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False)


def table(lines: Iterable[Line], heading: str = "") -> str:
    """Labels and their texts, wrapped for a terminal. In a log each line stays whole, for grep."""
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in lines:
        grid.add_row(Text(label, _LABEL_STYLES.get(label, "dim")), printable(text))
    return _printed(grid, heading)


def figures_table(rows: Sequence[Sequence[str]]) -> str:
    """A header and its rows: a name first, figures between, and last a text that may wrap."""
    from rich.table import Column, Table

    first, *between, last = rows[0]
    columns = (
        Column(first, overflow="fold"),
        *(Column(header, justify="right", no_wrap=True) for header in between),
        Column(last, overflow="fold"),
    )
    grid = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows[1:]:
        grid.add_row(*map(printable, row))
    return _printed(grid)


def _printed(grid: "Table", heading: str = "") -> str:
    console = open_console()
    if not sys.stdout.isatty():
        console.width = _NEVER_WRAPS
    with console.capture() as captured:
        if heading:
            console.print(printable(heading), style="bold", end="\n\n", soft_wrap=True)
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().rstrip().split("\n"))


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(part: float, whole: float) -> str:
    """A percentage that never rounds some to none, or most to all.

    >>> share(1, 8), share(1, 5000), share(4999, 5000), share(0, 0), share(3, 3)
    ('12.5%', '<0.1%', '>99.9%', '0%', '100%')
    """
    if not part or not whole:
        return "0%"
    text = f"{part / whole:.1%}"
    return "100%" if part == whole else {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


def by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: -item[1])


def reasons_of(rejected: Mapping[str, int]) -> str:
    """
    >>> reasons_of({"duplicate": 2, "filtered": 1200})
    '1,200 filtered, 2 duplicate'
    """
    return ", ".join(f"{count:,} {reason}" for reason, count in by_count(rejected))


def listed(items: Iterable[str], most: int = 8) -> str:
    """
    >>> listed("abcd", most=2)
    'a, b and 2 more'
    """
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
