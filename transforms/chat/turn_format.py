"""What a template writes around an assistant's turn, and so where such a turn starts and ends."""

import copy
import functools
import re
from collections.abc import Sequence

from tokenloom.transforms.chat.message_style import MessageStyle, Tools
from tokenloom.transforms.chat.probes import placeholder, probe_messages, probe_tools
from tokenloom.transforms.chat.tags import Tags
from tokenloom.transforms.core.records import Message
from tokenloom.transforms.core.rejects import Reason, Rejected

_VISIBLE = re.compile(r"\S")
_EXCHANGES = ("user", "assistant", "user", "assistant")


class TurnFormat:
    """The headers and the stop, read from a few probes. Under ChatML:

    <|im_start|>user\\nName a fruit.<|im_end|>\\n<|im_start|>assistant\\nPlum.<|im_end|>\\n
    '--- header ---'               '------------ lead-in -------------'     '- stop -'
    """

    def __init__(self, style: MessageStyle, tags: Tags, tools: Tools, bos: str, eos: str) -> None:
        self._style, self._tags = style, tags
        messages = probe_messages(_EXCHANGES)
        if not style.try_render(messages[:2], tools):
            messages = probe_messages(("system", *_EXCHANGES))
        request, answer, next_request = (message["content"] for message in messages[-4:-1])
        unprompted = style.try_render(messages[:-3], tools)
        prompted = style.render(messages[:-3], tools, prompt=True)
        answered = style.render(messages[:-2], tools)
        if request not in prompted or request not in answered or answer not in answered:
            detail = "The chat template leaves out the text of a plain request or its answer."
            raise Rejected(Reason.TEMPLATE_DROPS_CONTENT, f"{detail} {OTHER_TEMPLATE}")
        lead_in, tail = _between(answered, request, answer), answered.rpartition(answer)[2]
        onward = _between(style.try_render(messages, tools), answer, next_request)
        opener = tags.first_tag(prompted.removeprefix(bos)) or tags.first_tag(prompted)
        opener = bos if bos and bos in onward else opener
        unprompted, prompted = (text.rpartition(request)[2] for text in (unprompted, prompted))
        # What a template writes after the last turn, if that is the next answer's header.
        self._unasked_header = ""
        parted = tail[tags.shared_length(tail, onward) :]
        if parted.strip() and unprompted == prompted and prompted.endswith(parted):
            terminator = self._before_header(tail.removesuffix(parted), opener)
            if lead_in.startswith(prompted.rstrip()):
                self._unasked_header = tail[len(terminator) :]
                unprompted = unprompted.removesuffix(self._unasked_header.lstrip())
        if not self._unasked_header:
            terminator = self._terminator(tail, onward, opener)
        self._read_start(unprompted, prompted, lead_in)
        self._trailer = tail[len(terminator) :].rstrip()
        self.stop = terminator.strip() or self._leading_control(onward) or eos
        self._lacks_stop = not terminator.strip()
        # gpt-oss ends the last answer with <|return|>, and an earlier one with <|end|>.
        self._earlier_stop = "" if self._lacks_stop else tags.first_tag(onward)
        self._stop_after_calls = self._read_stop_after_calls() if self._lacks_stop else ""
        user_header = onward.removeprefix(terminator).strip()
        self.headers = [text for text in (self._header.strip(), user_header) if len(text) > 3]

    def with_style(self, style: MessageStyle) -> "TurnFormat":
        """This format for other template variables, which must change no header and no stop."""
        other = copy.copy(self)
        other._style = style
        return other

    def _before_header(self, shared: str, opener: str) -> str:
        """The terminator in `shared`, which goes on as far as all headers begin alike."""
        before = shared.rpartition(opener)[0] if opener else ""
        text = before if self._tags.first_tag(before) else shared
        while text and not self._tags.last_tag(text):
            text = text[:-1]
        return text

    def _read_start(self, unprompted: str, prompted: str, lead_in: str) -> None:
        """The text after a request: alone, with the generation prompt, and up to an answer."""
        self._read_closing_text(unprompted, prompted, lead_in)
        unprompted = unprompted.removesuffix(self._closing_text)
        prompted = self._without_closing_text(prompted)
        shared = self._tags.shared_length
        turn_starts, answer_starts = shared(unprompted, lead_in), shared(prompted, lead_in)
        self._longest_prompt = len(prompted)
        # Some templates have no generation prompt, and their header is still not trained.
        is_prompted = bool(lead_in[turn_starts:answer_starts].strip())
        self._opening = opening = lead_in[answer_starts:]
        self._unprompted_header = opening if opening.strip() and not is_prompted else ""
        self._header = lead_in[turn_starts:answer_starts] + self._unprompted_header
        if not self._header.strip():
            self._header = lead_in[:answer_starts]
        self._prompt_rest = "" if self._unprompted_header else prompted[answer_starts:]

    def _read_closing_text(self, unprompted: str, prompted: str, lead_in: str) -> None:
        """Command R+ writes an instruction after the last message, whatever that is. So it stands
        before the generation prompt, but not before an answer."""
        header = prompted[len(unprompted) :] if prompted.startswith(unprompted) else ""
        before, found, _ = lead_in.partition(header) if header.strip() else ("", "", "")
        is_moved = found and unprompted.startswith(before)
        self._closing_text = unprompted[len(before) :] if is_moved else ""
        self._generation_prompt = header

    def _without_closing_text(self, prompted: str) -> str:
        ending = self._closing_text + self._generation_prompt
        if self._closing_text and prompted.endswith(ending):
            return prompted.removesuffix(ending) + self._generation_prompt
        return prompted

    def _terminator(self, tail: str, onward: str, opener: str) -> str:
        """The text that ends a turn.

        `tail` ends a conversation: what ends any turn, then maybe EOS or another header.
        """
        shared = tail[: self._tags.shared_length(tail, onward)]
        if shared.strip() in ("", tail.strip()):
            return tail.rstrip()
        before, found, _ = shared.rpartition(opener) if opener else ("", "", "")
        return (before if found and before.strip() else shared).rstrip()

    def _leading_control(self, text: str) -> str:
        found = self._tags.control.match(text.lstrip())
        return found[0] if found else ""

    def _read_stop_after_calls(self) -> str:
        """The text that ends a call, under a template that ends a plain answer with nothing."""
        messages = probe_messages(("user", "assistant empty call id", "tool id"))
        called = self._style.try_render(messages[:2], probe_tools())
        answered = self._style.try_render(messages, probe_tools())
        follows = answered[len(called) :] if called and answered.startswith(called) else ""
        if self.stop and called.rstrip().endswith(self.stop):
            return self.stop
        # Without a header for the result, the tag that closes the calls is where the model stops.
        closing = self._tags.last_tag(called) if follows else ""
        return self._leading_control(follows) or self._leading_control(closing) or self.stop

    def prompt(self, history: Sequence[Message], tools: Tools, answered: str) -> str:
        """What the model is given when it is to write the turn that ends `answered`."""
        prompted = None
        if history:
            prompted = self._without_closing_text(self._style.render(history, tools, prompt=True))
            if self._shared_length(prompted, answered)[0] >= len(prompted.rstrip()):
                return prompted
            if not answered.startswith(prompted[: max(0, len(prompted) - self._longest_prompt)]):
                prompted = None
            elif answered.startswith(prompted[: prompted.rfind(self._header) + 1]):
                return prompted
        # There is no history to render, or the template writes it otherwise once an answer follows.
        prompted = self._prompt_before_an_answer(history, tools, answered) or prompted
        if prompted is None:
            raise not_derivable("writes what precedes a turn differently for each answer")
        return prompted

    def _prompt_before_an_answer(
        self, history: Sequence[Message], tools: Tools, answered: str
    ) -> str | None:
        answer: Message = {"role": "assistant", "content": placeholder("answer", 0)}
        stand_in = self._style.render([*history, answer], tools)
        before, header, rest = stand_in.rpartition(self._header or "\0")
        # The header must be this turn's own: no other message may stand between it and the answer.
        is_own = answer["content"] in rest[: len(self._opening) + len(answer["content"])]
        if not (header.strip() and is_own and answered.startswith(before + header)):
            return None
        return before + header.removesuffix(self._unprompted_header) + self._prompt_rest

    def start(self, prompted: str, answered: str, answer: Message) -> int:
        """Where the model takes over in `answered`: after all that it shares with the prompt."""
        header, start = self._unprompted_header, self._exact_length(prompted, answered)
        if header and answered.startswith(header, start):
            return start + len(header)
        content = answer["content"].strip()
        if not (content and answered.startswith(content, _after_space(answered, start))):
            start = self._shared_length(prompted, answered)[1]
        # A tool call may have only the first part of that header.
        part = header[: self._tags.shared_length(header, answered[start : start + len(header)])]
        return start + len(part.rstrip())

    def _exact_length(self, prompted: str, answered: str) -> int:
        if answered.startswith(prompted):
            return len(prompted)
        return self._tags.shared_length(prompted, answered)

    def _shared_length(self, prompted: str, answered: str) -> tuple[int, int]:
        """How far the two agree, as a position in each. A template's own indentation can differ
        between them, so white space counts only where nothing but white space agrees after it."""
        ours = theirs = self._exact_length(prompted, answered)
        while ours < len(prompted):
            mine, other = _after_space(prompted, ours), _after_space(answered, theirs)
            shared = self._tags.shared_length(prompted[mine:], answered[other:])
            if not shared or (mine, other) == (ours, theirs):
                break
            ours, theirs = mine + shared, other + shared
        return ours, theirs

    @functools.cached_property
    def stop_of_calls(self) -> str:
        """What ends a turn that has calls and no text."""
        messages = probe_messages(("user", "assistant empty call id"))
        return self.finish(self._style.try_render(messages, probe_tools()), messages[-1])[2]

    def without_header(self, lead_in: str) -> str:
        """`lead_in` without the answer's header, which may go on otherwise in a last turn."""
        before, header, _ = lead_in.rpartition(self._header or "\0")
        return before if header else lead_in

    def after_stop(self, text: str, stop: str, has_calls: bool) -> str | None:
        """What follows an earlier turn. `text` begins near its end, and `stop` is the one that it
        has as the last turn. None if its end is not found."""
        stops = [stop] if self._earlier_stop in stop else [stop, self._earlier_stop]
        if ends := [text.index(each) + len(each) for each in stops if each in text]:
            return text[min(ends) :]
        return text if self._lacks_stop and not has_calls else None

    def finish(self, answered: str, answer: Message) -> tuple[str, int, str]:
        """The row's text, where its last turn ends, and the stop that ends it."""
        has_calls = "tool_calls" in answer
        if self._lacks_stop:
            answered = answered.removesuffix(self._unasked_header)
            stop = self._stop_after_calls if has_calls else self.stop
            if not stop:
                raise not_derivable("ends a turn with nothing, and the tokenizer has no EOS")
            if has_calls and answered.rstrip().endswith(stop):
                return answered, len(answered.rstrip()), stop
            return answered + stop, len(answered) + len(stop), stop
        turn = answered.rstrip()
        if self._trailer:
            turn = turn.removesuffix(self._trailer).rstrip()
        if turn.endswith(self.stop):
            return answered, len(turn), self.stop
        if stop := self._tags.last_tag(turn):
            return answered, len(turn), stop
        if not has_calls:
            raise not_derivable("ends this turn with no terminator")
        # Calls that the template leaves open end as an answer does.
        text = answered.rstrip().removesuffix(self._trailer) + self.stop
        return text, len(text), self.stop


OTHER_TEMPLATE = "Give another template with --chat-template."


def not_derivable(cause: str) -> Rejected:
    detail = f"The chat template {cause}, so no mask can be derived. {OTHER_TEMPLATE}"
    return Rejected(Reason.MASK_NOT_DERIVABLE, detail)


def _after_space(text: str, position: int) -> int:
    visible = _VISIBLE.search(text, position)
    return visible.start() if visible else len(text)


def _between(text: str, first: str, second: str) -> str:
    return text.rpartition(second)[0].rpartition(first)[2] if first in text else ""
