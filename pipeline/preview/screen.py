"""Prints a preview. Tokens are told apart by colour, or in a plain terminal by brackets."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from tokenloom.pipeline.preview.rows import (
    SIDES,
    Loss,
    PreviewRow,
    RowPart,
    TokenKind,
    describe_row,
)
from tokenloom.pipeline.preview.tokens import Token, TokenizedText, TokenRun, Vocabulary
from tokenloom.pipeline.preview.view import View
from tokenloom.pipeline.terminal import Line, counted, listed, open_console, table
from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.rejects import Reason

# Tokens shown of a run that is cut off or padding. Those that the model sees are all shown.
_MOST_SPELLED = {TokenKind.CUT: 90, TokenKind.PADDING: 0}
_MOST_REJECTS = 10


class Screen:
    def __init__(self, lists_ids: bool, console: Console | None = None) -> None:
        self._console = console or open_console()
        self._lists_ids = lists_ids
        # Sixteen colours cannot tell the shades apart.
        colours = self._console.color_system in ("256", "truecolor") and not self._console.no_color
        self._painter = Painter(colours)

    def show_views(self, views: list[View]) -> None:
        for view in views:
            self._show_table(_summary(view))
            for row in view.rows:
                self._show_row(row, view)
        if len(views) > 1:
            self._show_table(map(_totals, views), "The rows above, uncut")
        if any(view.rows for view in views) and not self._lists_ids:
            self._console.print(self._painter.legend())

    def show_texts(self, texts: list[TokenizedText]) -> None:
        for text in texts:
            tokens = counted(len(text.tokens), "token")
            self._title(text.tokenizer, f"{tokens}, from a vocabulary of {text.vocab_size:,}")
            if self._lists_ids:
                self._console.print(self._painter.listing(text.tokens))
            else:
                self._console.print(
                    self._painter.flow([TokenRun(TokenKind.MASKED, text.tokens, 0, [])])
                )
                self._console.print(str([token.id for token in text.tokens]), style="dim")
            if text.survives:
                self._console.print("It survives decoding.", style="green", end="\n\n")
            else:
                verdict = f'It does not survive decoding, which gives "{printable(text.decoded)}".'
                self._console.print(verdict, style="yellow", end="\n\n", soft_wrap=True)

    def _show_table(self, lines: Iterable[Line], heading: str = "") -> None:
        self._console.print(Text.from_ansi(table(lines, heading)), end="\n\n", soft_wrap=True)

    def _show_row(self, row: PreviewRow, view: View) -> None:
        self._title(_place(row), describe_row(row))
        sides = [part for part in row.parts if part.name in SIDES]
        # Two listings would not fit beside each other.
        beside = [] if self._lists_ids else sides
        for part in row.parts[: len(row.parts) - len(beside)]:
            if len(row.parts) > 1:
                self._console.print(_name(part), style="dim")
            self._console.print(self._drawn(part, view.vocabulary))
        if beside:
            columns = (Column(_name(side), ratio=1, overflow="fold") for side in beside)
            pair = Table(*columns, box=None, expand=True, pad_edge=False, header_style="dim")
            pair.add_row(*(self._drawn(side, view.vocabulary) for side in beside))
            self._console.print(pair)
        self._console.print()

    def _drawn(self, part: RowPart, vocabulary: Vocabulary) -> RenderableType:
        if self._lists_ids:
            return self._painter.listing(vocabulary.tokens(part))
        return self._painter.flow(vocabulary.runs(part, _MOST_SPELLED))

    def _title(self, name: str, facts: str) -> None:
        title = Text.assemble((printable(name), "bold"), ": ", printable(facts))
        self._console.print(title, soft_wrap=True)


def _place(row: PreviewRow) -> str:
    places = row.records if row.split else [(row.file, row.line)]
    records = listed((f"{posixpath.basename(file)}, line {line}" for file, line in places), 2)
    if not row.split:
        return records
    return f"{row.split} row {row.index}" + (f" ({records})" if records else "")


def _name(part: RowPart) -> str:
    return f"{part.name}, {counted(part.length, 'token')}"


def _totals(view: View) -> Line:
    parts = [part for row in view.rows for part in row.parts]
    tokens = sum(len(part.ids) for part in parts)
    characters = sum(len(view.vocabulary.decode(part.ids)) for part in parts)
    density = f"{characters / (tokens or 1):.2f} characters each"
    return printable(view.tokenizer), f"{counted(tokens, 'token')}, {density}"


def _summary(view: View) -> Iterator[Line]:
    yield "Task", view.task
    for layout in view.layouts:
        roles = (role if role == name else f'{role} from "{name}"' for role, name in layout.items())
        yield "Layout", ", ".join(roles)
    limit = f"max length {view.max_length:,}" if view.max_length else "no max length"
    yield "Tokenizer", f"{view.tokenizer}, {limit}"
    if view.template:
        yield "Template", "the tokenizer's own" if view.template == "own" else view.template
    if view.unused_fields:
        yield "Unused fields", ", ".join(view.unused_fields)
    # A note counts those that were filtered out.
    rejects = [reject for reject in view.rejects if reject.reason is not Reason.FILTERED]
    for reject in rejects[:_MOST_REJECTS]:
        place = f"{posixpath.basename(reject.file or '')}, line {reject.line}"
        yield "Rejected", f"{place}: {reject.detail} ({reject.reason})"
    if len(rejects) > _MOST_REJECTS:
        yield "Rejected", f"{len(rejects) - _MOST_REJECTS:,} more, which --json lists"
    yield from (("Note", note) for note in view.notes)
    if not view.rows:
        yield "Warning", view.nothing_found


# Two shades take turns, so that the tokens' edges show. Each sets both colours, to suit any theme.
_SHADES = {
    TokenKind.TRAINED: ("color(16) on color(114)", "color(16) on color(157)"),
    TokenKind.MASKED: ("color(253) on color(237)", "color(253) on color(240)"),
    TokenKind.CUT: ("strike color(224) on color(52)", "strike color(224) on color(88)"),
    TokenKind.PADDING: ("dim", "dim"),
}
_SPECIAL = {TokenKind.TRAINED: "bold color(90)", TokenKind.MASKED: "bold color(219)"}
_BRACKETS = {TokenKind.TRAINED: ("⟦", "⟧"), TokenKind.CUT: ("⟪", "⟫")}
_EDGE, _NEWLINE = "│", "↵"
# Where the data holds one of the preview's own symbols, it is shown escaped.
_SYMBOLS = re.compile("[⟦⟧⟪⟫⟨⟩⁅⁆│↵]")


class Painter:
    def __init__(self, colours: bool) -> None:
        self._colours = colours

    def legend(self) -> Text:
        names = {"trained": TokenKind.TRAINED, "masked": TokenKind.MASKED, "cut off": TokenKind.CUT}
        samples = [Token(0, "", name, kind, False, 0, 0) for name, kind in names.items()]
        samples.append(Token(0, "", "special", TokenKind.MASKED, True, 0, 0))
        return Text("  ").join(self.flow([TokenRun(it.kind, [it], 0, [])]) for it in samples)

    def flow(self, runs: Iterable[TokenRun]) -> Text:
        text = Text(overflow="fold")
        for run in runs:
            opening, closing = ("", "") if self._colours else _BRACKETS.get(run.kind, ("", ""))
            if run.caption:
                text.append(f"⁅{run.caption}⁆", "cyan")
            text.append(opening)
            self._append(text, run.head)
            if run.omitted:
                what = "of padding" if run.kind is TokenKind.PADDING else "more"
                text.append(f" … {run.omitted:,} {what} … ", "dim")
            self._append(text, run.tail)
            text.append(closing)
        text.remove_suffix("\n")
        return text

    def listing(self, tokens: list[Token]) -> Table:
        numbers = (Column(name, justify="right") for name in ("id", "start", "end"))
        strings = (Column(name, overflow="fold") for name in ("token", "text", "kind"))
        table = Table(*numbers, *strings, box=None, pad_edge=False, header_style="dim")
        for token in tokens:
            table.add_row(
                *map(str, (token.id, token.start, token.end)),
                Text(printable(token.string)),
                Text.assemble('"', (printable(token.text), self._style(token, 0)), '"'),
                ", ".join(_traits(token)),
            )
        return table

    def _append(self, text: Text, tokens: list[Token]) -> None:
        opens_line = True
        for number, token in enumerate(token for token in tokens if token.text):
            lines = [_SYMBOLS.sub(_escaped, printable(line)) for line in token.text.split("\n")]
            shown = f"{_NEWLINE}\n".join(lines)
            if not self._colours:
                shown = re.sub("^( *)(.*)", r"\1⟨\2⟩", shown) if token.special else shown
                shown = shown if opens_line else _EDGE + shown
            text.append(shown, self._style(token, number))
            opens_line = shown.endswith("\n")

    def _style(self, token: Token, number: int) -> str:
        if not self._colours:
            return ""
        shade = _SHADES[token.kind][number % 2]
        return f"{shade} {_SPECIAL.get(token.kind, 'bold')}" if token.special else shade


def _traits(token: Token) -> Iterator[str]:
    yield token.kind.value
    loss = Loss(token.weight, token.loss_kind)
    if (token.weight or token.loss_kind) and not loss.is_plain:
        yield str(loss)
    if token.special:
        yield "special"


def _escaped(match: re.Match[str]) -> str:
    return ascii(match.group())[1:-1]
