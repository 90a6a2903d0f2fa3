"""What `tokenloom.preview` returns."""

import io
from functools import cached_property
from typing import Any

from rich.console import Console

from tokenloom.pipeline.preview.screen import Screen
from tokenloom.pipeline.preview.view import View

_WIDTH = 100
_HTML = '<pre style="white-space:pre-wrap;font-family:monospace;line-height:1.4">{code}</pre>'


class Preview:
    """Rows token by token. It draws itself in a notebook, and prints as plain text."""

    def __init__(self, view: View) -> None:
        self._view = view

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows shown, as in the JSON of `tokenloom preview`."""
        return list(self._json["rows"])

    @property
    def rejects(self) -> list[dict[str, Any]]:
        return list(self._json["rejects"])

    @property
    def notes(self) -> list[str]:
        return list(self._json["notes"])

    def __repr__(self) -> str:
        return self._drawn(colours=False).export_text().rstrip()

    def _repr_html_(self) -> str:
        return self._drawn(colours=True).export_html(code_format=_HTML, inline_styles=True)

    @cached_property
    def _json(self) -> dict[str, Any]:
        return self._view.as_json()

    def _drawn(self, colours: bool) -> Console:
        console = Console(
            file=io.StringIO(),
            record=True,
            width=_WIDTH,
            color_system="256" if colours else None,
            no_color=False,
            force_jupyter=False,
            markup=False,
            emoji=False,
            highlight=False,
        )
        Screen(False, console).show_views([self._view])
        return console
