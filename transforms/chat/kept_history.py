"""`--history keep`: one row, with each assistant turn as the template writes it when it is last.

Qwen3 writes "<think>...</think>" only into the last answers. Here every answer is rendered as the
last, and they are joined by what the template writes from the end of one to the start of the next.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tokenloom.transforms.chat.excerpts import Outline
from tokenloom.transforms.chat.message_style import MessageStyle, Tools
from tokenloom.transforms.chat.probes import ARGUMENT, placeholder, shape_of
from tokenloom.transforms.chat.turn_boundaries import Rendered, RowSplitter, TurnBoundaries
from tokenloom.transforms.chat.turn_format import TurnFormat, not_derivable
from tokenloom.transforms.core.records import Message

_END = placeholder("end", 0)
# Up to this message, rendering all that precedes a turn costs little more than an excerpt.
_NEAR_THE_START = 12


class _Piece(NamedTuple):
    # From the end of the answer before.
    lead_in: str
    answer: str
    stop: str
    # What follows where the conversation ends here.
    trailer: str


class KeptHistory:
    def __init__(
        self,
        style: MessageStyle,
        turn_format: TurnFormat,
        messages: Sequence[Message],
        tools: Tools,
        boundaries: TurnBoundaries,
    ) -> None:
        self._style, self._turn_format, self._boundaries = style, turn_format, boundaries
        self._messages, self._tools = messages, tools
        self._outline = Outline(messages)
        # The template's own text of the whole conversation, and how far it has been compared.
        self._whole: str | None = None
        self._compared = 0

    def row(self, trained: Sequence[int]) -> Rendered:
        messages, is_trained = self._messages, set(trained)
        # A greeting before the first request is no answer, and some templates cannot end with it.
        first = min([trained[0], *self._outline.users[:1]])
        answers = [at for at in range(first, len(messages)) if messages[at]["role"] == "assistant"]
        row, length = Rendered("", [], "", list(trained), len(messages)), 0
        texts: list[str] = []
        piece = _Piece("", "", "", "")
        for before, turn in zip([None, *answers], answers, strict=False):
            piece = self._piece(before, turn, piece.stop)
            texts += piece.lead_in, piece.answer
            start, length = length + len(piece.lead_in), length + len(piece.lead_in + piece.answer)
            if turn in is_trained:
                row.trained.append((start, length))
                row.stop = piece.stop
        last, rest = answers[-1], ""
        if last + 1 < len(messages):
            rest = self._style.try_render(
                self._with_end(last, range(len(messages)), piece.stop), self._tools
            )
        if rest:
            texts.append(self._after_end(rest, last, piece.stop))
        else:
            texts.append(piece.trailer)
            row.message_count = last + 1
        row.text = "".join(texts)
        return row

    def _piece(self, before: int | None, turn: int, stop: str) -> _Piece:
        """From an excerpt, unless the template writes otherwise there, as by numbering turns."""
        if before is not None and turn > _NEAR_THE_START:
            piece = self._render(before, self._outline.around(before, turn), stop)
            if self._whole is None:
                self._whole = self._style.try_render(self._messages, self._tools)
            between = self._turn_format.without_header(piece.lead_in)
            if (found := self._whole.find(between, self._compared)) >= 0:
                self._compared = found + len(between)
                return piece
        return self._render(before, range(turn + 1), stop)

    def _render(self, before: int | None, kept: Sequence[int], stop: str) -> _Piece:
        messages = self._with_end(before, kept, stop)
        shape, boundaries = shape_of(messages, ()), self._boundaries
        splitter = RowSplitter(
            self._style, self._turn_format, messages, self._tools, shape, boundaries
        )
        (row,) = splitter.rows([len(messages) - 1])
        ((start, end),), text = row.trained, row.text
        lead_in = text[:start] if before is None else self._after_end(text[:start], before, stop)
        return _Piece(lead_in, text[start:end], row.stop, text[end:])

    def _with_end(self, turn: int | None, kept: Sequence[int], stop: str) -> list[Message]:
        """The messages at `kept`, with a placeholder as the last thing that `turn` says."""

        def ended(message: Message) -> Message:
            # A template that writes a turn's text after its calls may end the turn otherwise then.
            if "tool_calls" not in message or (
                message["content"].strip() and stop != self._turn_format.stop_of_calls
            ):
                return {**message, "content": _END}
            *others, last = message["tool_calls"]
            last = {**last, "function": {**last["function"], "arguments": {ARGUMENT: _END}}}
            return {**message, "content": "", "tool_calls": [*others, last]}

        return [ended(self._messages[at]) if at == turn else self._messages[at] for at in kept]

    def _after_end(self, text: str, turn: int, stop: str) -> str:
        """What follows the placeholder's turn, which ended with `stop` when it was the last."""
        if text.count(_END) == 1:
            has_calls = "tool_calls" in self._messages[turn]
            rest = self._turn_format.after_stop(text.partition(_END)[2], stop, has_calls)
            if rest is not None:
                return rest
        raise not_derivable("hides where an earlier turn ends, which --history keep must know")
