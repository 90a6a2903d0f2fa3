"""Refuses options that cannot work together, or with this tokenizer."""

from tokenloom.transforms.chat import renderer_for
from tokenloom.transforms.chat.probes import probe_messages, probe_tools
from tokenloom.transforms.core.choices import History, Overflow, Task, TrainOn
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.core.rules import WEIGHT_RANGE, Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.tokenize.stretches import Undivided
from tokenloom.transforms.tokenize.texts import TextBuilder

_CHAT_TASKS = (Task.SFT, Task.PREFERENCE, Task.KTO, Task.PROMPT)


def check_rules(staged: StagedTokenizer, rules: Rules) -> None:
    _check_lengths(rules)
    _check_compat(rules)
    _check_weights(rules)
    if rules.train_on is TrainOn.ALL and rules.task not in (Task.SFT, Task.TEXT):
        raise UsageError(f"--train-on all is for the task sft, and this one is {rules.task}.")
    if rules.history is History.KEEP and rules.task is Task.PROMPT:
        raise UsageError("Under --task prompt the trainer renders the chat. Leave out --history.")
    if staged.eos_id is None and rules.task not in (Task.CLASSIFY, Task.PROMPT):
        candidates = " ".join(staged.control_strings[:8]) or "none"
        to_classify = " To classify, name the label with --column label=FIELD."
        raise UsageError(
            printable(
                f'The task {rules.task} ends each row with EOS, and the tokenizer "{staged.name}" '
                f"names no such token. Choose one with --eos-token (special tokens: {candidates})."
                f"{to_classify if rules.task is Task.TEXT else ''}"
            )
        )
    if rules.task in _CHAT_TASKS:
        # Compiles the template, so that a broken one is reported before any worker starts.
        renderer_for(staged, rules)
    if rules.loss_weight and rules.task is Task.SFT:
        _check_kinds(TextBuilder(staged, rules))


def _check_weights(rules: Rules) -> None:
    weights = set(rules.kind_weights.values())
    if weights == {1.0}:
        return
    if rules.task not in (Task.SFT, Task.TEXT) or rules.compat:
        rows = f"--compat {rules.compat}" if rules.compat else f"the task {rules.task}"
        raise UsageError(f"The rows of {rows} have no place for weights. Leave --loss-weight out.")
    if rules.train_on is TrainOn.ALL and len(weights) > 1:
        raise UsageError(
            "--train-on all trains every token alike, whatever its kind. "
            "Leave it or --loss-weight out."
        )
    least, most = WEIGHT_RANGE
    if any(weight and not least <= weight <= most for weight in weights):
        raise UsageError(f"--loss-weight takes 0, or numbers from {least:.0e} to {most:.0e}.")
    if weights == {0.0}:
        raise UsageError("--loss-weight masks every kind, so nothing would be trained. Raise one.")


def _check_kinds(builder: TextBuilder) -> None:
    """Refuses weights for kinds that the template does not keep apart, in a turn of any form."""
    for traits in "reasoning", "call id", "reasoning call id", "reasoning empty call id":
        messages = probe_messages(("user", f"assistant {traits}"))
        # A template that escapes a text, as in JSON, hides where it ends.
        messages[1]["content"] = messages[1]["content"] and f'"{messages[1]["content"]}"\n\nEnd.'
        try:
            builder.chats(Conversation(messages, probe_tools() if "call" in traits else None))
        except Undivided as rejected:
            raise UsageError(f"--loss-weight: {rejected.detail}") from None
        except Rejected:
            continue  # A record with such a turn is rejected whatever the weights.


def _check_lengths(rules: Rules) -> None:
    if rules.max_length is None:
        return
    if rules.max_length < 2:
        raise UsageError("--max-length must be at least 2.")
    if (rules.min_length or 0) > rules.max_length:
        raise UsageError(
            f"--min-length {rules.min_length} is more than the max length, {rules.max_length}, so "
            "no row would be left. Lower it, or raise --max-length."
        )
    if not 0 <= (rules.max_prompt_length or 0) < rules.max_length:
        raise UsageError(
            f"--max-prompt-length {rules.max_prompt_length} must be less than the max length, "
            f"{rules.max_length}, to leave room for an answer."
        )


def _check_compat(rules: Rules) -> None:
    if rules.compat is None:
        return
    if rules.task not in (Task.SFT, Task.PREFERENCE):
        raise UsageError(
            f"--compat {rules.compat} is for the tasks sft and preference, and this one is "
            f"{rules.task}."
        )
    if rules.keep_first_turn:
        raise UsageError(f"--compat {rules.compat} has its own cuts. Leave out --keep-first-turn.")
    if rules.overflow is Overflow.TERMINATE or rules.train_on is TrainOn.ALL:
        flag = "--train-on all" if rules.train_on is TrainOn.ALL else "--overflow terminate"
        raise UsageError(f"--compat {rules.compat} fixes the ids and labels, so leave out {flag}.")
