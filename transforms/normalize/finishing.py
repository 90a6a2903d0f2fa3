"""What happens to a record of any layout once it is read: its own template arguments, `--system`,
`--prompt-format`, and the forms that `--task prompt` and `--task seq2seq` need."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokenloom.transforms.core.choices import PromptFormat
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Judged,
    Pair,
    Prompt,
    Ranking,
    Record,
)
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import (
    before_last_answer,
    read_system,
    with_system,
)
from tokenloom.transforms.normalize.layout import Fields, Raw
from tokenloom.transforms.normalize.layouts.preference import prompt_message_count
from tokenloom.transforms.normalize.values import (
    as_boolean,
    as_optional_text,
    as_structure,
    is_blank,
    is_missing,
    kind_of,
    quoted,
    snake_case,
    unpacked,
)

Example = Completion | Conversation

ARGUMENT_FIELDS = ("chat_template_kwargs", "enable_thinking")


class _Format(NamedTuple):
    # A system prompt takes its place.
    opening: str
    request: str
    # Where they differ for an instruction that has an input.
    opening_with_input: str = ""
    request_with_input: str = ""
    after_opening: str = "\n\n"
    before_answer: str = ""


_FORMATS = {
    # Stanford Alpaca's, whose answer follows the colon with no space.
    PromptFormat.ALPACA: _Format(
        "Below is an instruction that describes a task. "
        "Write a response that appropriately completes the request.",
        "### Instruction:\n{instruction}\n\n### Response:",
        "Below is an instruction that describes a task, paired with an input that provides further "
        "context. Write a response that appropriately completes the request.",
        "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:",
    ),
    # Alpaca-LoRA's.
    PromptFormat.ALPACA_SHORT: _Format(
        "",
        "### Instruction:\n{instruction}\n\n### Response:\n",
        request_with_input="### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n"
        "### Response:\n",
    ),
    # FastChat's, for Vicuna 1.1.
    PromptFormat.VICUNA: _Format(
        "A chat between a curious user and an artificial intelligence assistant. "
        "The assistant gives helpful, detailed, and polite answers to the user's questions.",
        "USER: {instruction} ASSISTANT:",
        after_opening=" ",
        before_answer=" ",
    ),
    # As lm-evaluation-harness asks GSM8K's questions.
    PromptFormat.QA: _Format("", "Question: {instruction}\nAnswer:", before_answer=" "),
}


def first_example(record: Record) -> Example | None:
    """One example of the record, whose others are of its kind. None if it has no prompt."""
    match record:
        case Completion() | Conversation():
            return record
        case Pair():
            return record.chosen
        case Ranking():
            return record.pairs[0].chosen
        case Judged():
            return record.example
        case Prompt(request=request):
            return Completion(request, "") if isinstance(request, str) else request
    return None


def for_each_example(record: Record, change: Callable[[Example], Example]) -> Record:
    match record:
        case Completion() | Conversation():
            return change(record)
        case Pair():
            return Pair(change(record.chosen), change(record.rejected))
        case Ranking():
            return Ranking(
                tuple(Pair(change(it.chosen), change(it.rejected)) for it in record.pairs)
            )
        case Judged():
            return Judged(change(record.example), record.desirable)
    return record


def read_template_arguments(record: Raw, names: tuple[str, ...]) -> dict[str, Any]:
    """
    >>> record = {"chat_template_kwargs": '{"tone": "dry"}', "enable_thinking": "False"}
    >>> read_template_arguments(record, ARGUMENT_FIELDS)
    {'tone': 'dry', 'enable_thinking': False}
    """
    arguments: dict[str, Any] = {}
    for name in names:
        if is_missing(value := record[name]):
            continue
        if (variable := snake_case(name)) == "chat_template_kwargs":
            given = as_structure(value, name)
        else:
            given = {variable: unpacked(value) if variable == "documents" else value}
        if not isinstance(given, dict | None):
            detail = f"{quoted(name)} is {kind_of(given)}, and must be an object."
            raise Rejected(Reason.INVALID_FIELD, detail)
        for key, item in (given or {}).items():
            if (
                item is not None
                and arguments.setdefault(str(key), it := _argument(key, item)) != it
            ):
                detail = f"The record gives the template two values for {quoted(key)}."
                raise Rejected(Reason.INVALID_FIELD, detail)
    return arguments


def _argument(key: str, value: Any) -> Any:
    if key != "enable_thinking":
        return value
    # Templates ask whether it "is false", which neither 0 nor "False" is.
    if (is_on := as_boolean(value)) is None:
        detail = f'"enable_thinking" is {quoted(value)}, and must be true or false.'
        raise Rejected(Reason.INVALID_FIELD, detail)
    return is_on


def with_defaults(example: Example, system: str | None, arguments: dict[str, Any]) -> Example:
    """A conversation with `arguments`, and with `system` if it has none. Text is unchanged."""
    if isinstance(example, Completion):
        return example
    if system and all(it["role"] not in ("system", "developer") for it in example.messages):
        example = with_system(example, system)
    return replace(example, template_arguments=arguments) if arguments else example


def formatted(example: Example, name: PromptFormat, record: Raw, fields: Fields) -> Completion:
    """One request, and its answer if it has one, as the plain text of a prompt format."""
    if isinstance(example, Completion):
        system, (instruction, answer) = (
            read_system(record, fields),
            (example.prompt, example.answer),
        )
    else:
        has_system = example.messages[0]["role"] in ("system", "developer")
        system = example.messages[0]["content"] if has_system else ""
        rest = replace(example, messages=example.messages[has_system:])
        instruction, answer = _one_exchange(rest, "--prompt-format", "Leave that option out.")
    form, given = _FORMATS[name], ""
    if fields.input and form.request_with_input:
        given = as_optional_text(record[fields.input], fields.input)
    if given:
        instruction = as_optional_text(record[fields.instruction], fields.instruction)
    opening = form.opening_with_input if given else form.opening
    opening = system or fields.reading.shaping.system or opening
    request = form.request_with_input if given else form.request
    prompt = request.format(instruction=instruction, input=given)
    if answer and not answer[0].isspace():
        answer = form.before_answer + answer
    return Completion(opening + form.after_opening + prompt if opening else prompt, answer)


def as_plain_text(example: Example) -> Completion:
    """The example as a source and a target, for an encoder-decoder model."""
    if isinstance(example, Completion):
        return example
    return Completion(*_one_exchange(example, "seq2seq", "Use --task sft."))


def _one_exchange(chat: Conversation, taker: str, remedy: str) -> tuple[str, str]:
    roles, last = [message["role"] for message in chat.messages], chat.messages[-1]
    if (
        roles not in (["user", "assistant"], ["user"])
        or chat.tools
        or chat.untrained_ranges
        or chat.weights
        or last.keys() & {"tool_calls", "reasoning_content"}
    ):
        raise Rejected(
            Reason.WRONG_TASK,
            f"{taker} takes one request and one whole answer, and this conversation has more. "
            + remedy,
        )
    return chat.messages[0]["content"], last["content"] if len(roles) == 2 else ""


def without_answer(record: Record) -> Example:
    """What comes before the last answer, or before the two answers of a pair."""
    example = first_example(record)
    if not isinstance(example, Conversation):
        assert example is not None
        return Completion(example.prompt, "")
    messages = example.messages
    if isinstance(record, Pair) and isinstance(record.rejected, Conversation):
        messages = messages[: prompt_message_count(messages, record.rejected.messages)]
    messages = before_last_answer(messages)
    if all(it["role"] in ("system", "developer") or is_blank(it["content"]) for it in messages):
        raise Rejected(Reason.EMPTY_PROMPT, "The conversation has no request to answer.")
    return Conversation(messages, example.tools)
