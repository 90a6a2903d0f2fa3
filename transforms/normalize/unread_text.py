"""Measures what a record's unread fields hold: running text that is in no row, and verdicts."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Conversation, Document, Record
from tokenloom.transforms.core.strings import strings_in
from tokenloom.transforms.core.unread import MOST_FINDINGS, Unread, UnreadText, is_within
from tokenloom.transforms.normalize.finishing import Example, for_each_example
from tokenloom.transforms.normalize.layout import Fields, Raw, Reading
from tokenloom.transforms.normalize.layouts.instruction import CONTEXT, INSTRUCTION, OUTPUT
from tokenloom.transforms.normalize.prose import as_sentence, is_running_text
from tokenloom.transforms.normalize.remedies import names_an_answer, remedy_for, remedy_for_choices
from tokenloom.transforms.normalize.shapes import (
    answer_key,
    choice_columns,
    is_lettered_list,
    is_table,
    names_a_speaker,
    tool_names,
)
from tokenloom.transforms.normalize.values import fold, unpacked
from tokenloom.transforms.normalize.verdicts import is_named_as_a_verdict, is_one_value, verdict_in

_CHOICES = ("choices", "options", "answer_choices", "endings")
_REQUEST = (*_CHOICES, *INSTRUCTION[Role.INSTRUCTION], *CONTEXT[Role.INPUT])
# An `answer` beside a chat is often the bare result of its worked solution.
_ANSWERS = ("output", "response", "completion", "target")
# Under these names even one word is a part of the example.
_PARTS_OF_AN_EXAMPLE = {
    Task.SFT: (*_REQUEST, *_ANSWERS),
    Task.SEQ2SEQ: (*_REQUEST, *_ANSWERS),
    Task.PREFERENCE: _REQUEST,
    Task.KTO: _REQUEST,
    Task.TEXT: (*_ANSWERS, "answer", "summary"),
    Task.PROMPT: _CHOICES,
}
_SPEAKERS = frozenset({"user", "assistant", "prompter"})
# Under other names these tell who wrote a document.
_SPEAKERS_IF_NAMED = _SPEAKERS | {"human", "gpt", "bot", "ai", "model", "system", "agent"}
_KEY_OF_A_TURN = re.compile(r"[^.\[]+\[\]\.[^.\[]+")
_LONGEST_KEY = _LONGEST_EXCERPT = 100
# What a prompt format puts around a request and its answer, at most.
_LONGEST_FRAME = 300
_MOST_LINES_SEARCHED = 50
_SAMPLING = frozenset({"temperature", "top_k", "top_p", "num_ctx", "num_predict", "seed"})
_FEWEST_IDS = 16
_MOST_REMEMBERED, _SHORT = 4096, 100
_NO_RANGE, _ALL = (math.inf, -math.inf), (-math.inf, math.inf)
_NUMBERS = (int, float)


def _is_id(text: str) -> bool:
    """Whether it is one token, and neither JSON nor a word, which may be a verdict or a speaker."""
    is_token = " " not in text and text.isascii() and text[:1] not in "[{"
    return is_token and not text.replace("_", "").isalpha()


class _Example:
    """A record as it was given, and the text of what was built from it."""

    def __init__(self, record: Raw, built: Record, fields: Fields) -> None:
        self.record, self.built, self.fields = record, built, fields

    @cached_property
    def _text(self) -> str:
        # The template's arguments that it does not show are among the unread values.
        return "\n".join(strings_in(for_each_example(self.built, _without_arguments)))

    @cached_property
    def _lines(self) -> set[str]:
        return set(map(str.strip, self._text.splitlines()))

    def lacking(self, text: str) -> str:
        """The lines of `text` that the example does not have."""
        others = [it for it in map(str.strip, text.splitlines()) if it not in self._lines]
        if not others or self._is_written_out_in(text):
            return ""
        return "\n".join(it for it in others[:_MOST_LINES_SEARCHED] if it not in self._text)

    def _is_written_out_in(self, text: str) -> bool:
        """Whether `text` is the request and answer in a prompt format, as Alpaca's is."""
        fields = self.fields
        names = (
            fields.instruction or fields.prompt,
            fields.input,
            fields.output or fields.completion,
        )
        parts = [self.record.get(name) for name in names if name]
        texts = [part.strip() for part in parts if isinstance(part, str)]
        if not len(texts) == len(parts) > 1 or len(text) > sum(map(len, texts)) + _LONGEST_FRAME:
            return False
        gaps, rest = [], text
        for part in filter(None, texts):
            is_last = part is texts[-1]
            gap, found, rest = rest.rpartition(part) if is_last else rest.partition(part)
            if not found:
                return False
            gaps.append(gap.strip())
        # A format's own sentences come first, and it has a header such as "### Response:".
        return (
            len(rest.strip()) <= len("<|endoftext|>")
            and not any(map(is_running_text, gaps[1:]))
            and not (gaps and is_running_text(gaps[0]) and not gaps[-1])
        )


def _without_arguments(example: Example) -> Example:
    if isinstance(example, Conversation):
        return replace(example, template_arguments=None)
    return example


def _is_unanswered(built: Record) -> bool:
    return type(built) is Conversation and built.messages[-1]["role"] == "user"


def _is_ollamas(name: str, value: Any) -> bool:
    """Ollama's "options" are no choices, and its "context" is no passage but token ids.

    >>> _is_ollamas("options", {"top_k": 4}), _is_ollamas("context", [7] * 40)
    (True, True)
    """
    if name == "options":
        return isinstance(value, dict) and not _SAMPLING.isdisjoint(value)
    is_long = isinstance(value, list) and len(value) >= _FEWEST_IDS
    return name == "context" and is_long and type(value[0]) is int


def _may_point_to_a_choice(record: Raw, fields: Fields) -> bool:
    """Whether the answer is one character, such as "B" or "(2)"."""
    answer = record.get(fields.output or fields.completion)
    is_short = type(answer) is int or (type(answer) is str and len(answer) <= len(" (A)"))
    return is_short and len(str(answer).strip(" ().")) == 1


class UnreadMeter:
    """Collects the findings over the records of one unit."""

    def __init__(self, reading: Reading, switched_off: list[Role]) -> None:
        self.found = Unread()
        # Of the values without text: the short ones by their field, and each field's numbers.
        self._seen: set[tuple[str, object]] = set()
        self._ranges: dict[str, tuple[float, float]] = {}
        task = reading.task
        self._parts = _PARTS_OF_AN_EXAMPLE.get(task, ())
        self._used = reading.shaping.used_fields
        self._has_answer = task not in (Task.TEXT, Task.CLASSIFY, Task.PROMPT)
        # A pair's or a label's own verdict is read, and its scores are where that came from.
        self._heeds_scores = task not in (Task.PREFERENCE, Task.KTO)
        # The fields that the options leave out on purpose.
        self._unwanted = {name for it in switched_off for name in (it.value, *CONTEXT.get(it, ()))}
        if task is Task.PROMPT:
            self._unwanted.update(OUTPUT[Role.OUTPUT])

    def measure(
        self, unread: list[tuple[str, Any]], record: Raw, built: Record, fields: Fields
    ) -> None:
        """Notes the text and verdicts that a record's example lacks.

        `unread` has the path and the value of each key that `built` was made without.
        """
        example, points = None, _may_point_to_a_choice(record, fields)
        choices = choice_columns(tuple(field for field, _ in unread)) if points else ()
        for field, value in unread:
            is_choice = field in choices
            if not is_choice and self._is_nothing_new(field, value):
                continue
            if (name := fold(field)) in self._unwanted:
                continue
            if type(built) is Document and isinstance(value, str):
                self._note_speaker(field, name, value)
            are_choices = is_choice or (points and is_lettered_list(value))
            has_text = is_part = are_choices or self._is_part(name, value, built)
            for path, text, is_needed in self._look_at(value, field, is_part):
                example, has_text = example or _Example(record, built, fields), True
                lost = example.lacking(text)
                if lost and (is_needed or is_running_text(lost)):
                    remedy = (
                        remedy_for_choices(choices, record, fields)
                        if is_choice
                        else remedy_for(field, value, path, record, fields, _is_unanswered(built))
                    )
                    excerpt = lost[:_LONGEST_EXCERPT].replace("\n", " ")
                    self.found.texts[path] = UnreadText(excerpt, field, remedy)
            if not has_text:
                self._remember(field, value)

    def _is_part(self, name: str, value: Any, built: Record) -> bool:
        """Whether a field is a part of the example, so that even one word or number counts."""
        if name in self._parts:
            return not _is_ollamas(name, value)
        return self._has_answer and _is_unanswered(built) and names_an_answer(name)

    def _is_nothing_new(self, field: str, value: Any) -> bool:
        """A quick test that passes most ids, tags and scores, by what `_remember` has kept."""
        if isinstance(value, str):
            if self._ranges.get(field) is _ALL and _is_id(value):
                return True
            return (
                (field, value) in self._seen if len(value) <= _SHORT else field in self.found.texts
            )
        if type(value) is bool:
            return (field, value) in self._seen
        if isinstance(value, _NUMBERS):
            low, high = self._ranges.get(field, _NO_RANGE)
            return low <= value <= high
        return value is None

    def _remember(self, field: str, value: Any) -> None:
        """Keeps a value that holds no text, since it can add nothing a second time."""
        if len(self._ranges) >= _MOST_REMEMBERED:
            return
        if not is_named_as_a_verdict(field):
            self._ranges[field] = _ALL
        elif isinstance(value, _NUMBERS) and type(value) is not bool and abs(value) < math.inf:
            low, high = self._ranges.get(field, _NO_RANGE)
            self._ranges[field] = min(low, value), max(high, value)
        is_short = type(value) is bool or (isinstance(value, str) and len(value) <= _SHORT)
        if is_short and len(self._seen) < _MOST_REMEMBERED:
            self._seen.add((field, value))

    def _look_at(self, value: Any, path: str, is_needed: bool) -> Iterator[tuple[str, str, bool]]:
        """Notes the verdicts in a value, and yields the texts that a row should have.

        Each comes with its path, and with whether it counts however short it is.
        """
        if self._used and is_within(path, self._used):
            return
        value = unpacked(value)
        if isinstance(value, dict):
            said = answer_key(value) if self._has_answer else None
            for key in map(str, islice(value, _MOST_LINES_SEARCHED)):
                if is_running_text(key) and self._is_new(f"{path}[]"):
                    yield f"{path}[]", key, False
            for key, item in value.items():
                inner = f"{path}.{str(key)[:_LONGEST_KEY]}"
                if key == said:
                    yield from self._answer_in(item, inner)
                yield from self._look_at(item, inner, is_needed)
        elif isinstance(value, list | tuple):
            if (sentence := as_sentence(value)) and self._is_new(f"{path}[]"):
                yield f"{path}[]", sentence, False
            if self._has_answer and "[]" not in path and is_one_value(value):
                self._note_verdict(f"{path}.0", value[0])
            if self._is_new(f"{path}[].name"):
                yield from ((f"{path}[].name", name, True) for name in tool_names(value))
            is_needed = is_needed or is_table(value)
            # A list of numbers can be long, and holds no text.
            is_numbers = value and isinstance(value[0], int | float)
            for item in value if is_needed or not is_numbers else ():
                yield from self._look_at(item, f"{path}[]", is_needed)
        elif value is not None:
            if self._has_answer:
                self._note_verdict(path, value)
            is_text = isinstance(value, str) or (is_needed and isinstance(value, int | float))
            if is_text and self._is_new(path) and (is_needed or is_running_text(value)):
                yield path, str(value), is_needed

    def _answer_in(self, content: Any, path: str) -> Iterator[tuple[str, str, bool]]:
        """The text of a model's turn, which counts however short it is."""
        if isinstance(content, list):
            texts = (part.get("text") for part in content if isinstance(part, dict))
            content, path = next(filter(None, texts), None), f"{path}[].text"
        if isinstance(content, str) and self._is_new(path):
            yield path, content, True

    def _is_new(self, path: str) -> bool:
        """Whether the path has no excerpt yet, and there is room for one."""
        return path not in self.found.texts and len(self.found.texts) < MOST_FINDINGS

    def _note_verdict(self, path: str, value: Any) -> None:
        verdict, verdicts = verdict_in(value, path), self.found.verdicts
        if not verdict or ("[]" in path and not _KEY_OF_A_TURN.fullmatch(path)):
            return
        if verdict.kind in ("score", "penalty") and not self._heeds_scores:
            return
        if path in verdicts:
            verdicts[path] = verdict.merged(verdicts[path])
        elif len(verdicts) < MOST_FINDINGS:
            verdicts[path] = verdict

    def _note_speaker(self, field: str, name: str, value: str) -> None:
        speakers = _SPEAKERS_IF_NAMED if names_a_speaker([name]) else _SPEAKERS
        if value[:_LONGEST_KEY].lower() in speakers and not is_within(field, self._used):
            self.found.speakers.setdefault(field, value)
