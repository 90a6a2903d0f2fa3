"""Refuses options that cannot work together, or with this tokenizer."""

from tokenloom.transforms.chat import ChatRenderer
from tokenloom.transforms.core.choices import Overflow, Task, TrainOn
from tokenloom.transforms.core.errors import UsageError, printable
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.staged import StagedTokenizer

_CHAT_TASKS = (Task.SFT, Task.PREFERENCE, Task.KTO, Task.PROMPT)


def check_rules(staged: StagedTokenizer, rules: Rules) -> None:
    _check_lengths(rules)
    _check_compat(rules)
    if rules.train_on is TrainOn.ALL and rules.task not in (Task.SFT, Task.TEXT):
        raise UsageError(f"--train-on all is for the task sft, and this one is {rules.task}.")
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
        ChatRenderer(staged, rules)


def _check_lengths(rules: Rules) -> None:
    if rules.max_length is None:
        return
    if rules.max_length < 2:
        raise UsageError("--max-length must be at least 2.")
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
    if rules.overflow is Overflow.TERMINATE or rules.train_on is TrainOn.ALL:
        flag = "--train-on all" if rules.train_on is TrainOn.ALL else "--overflow terminate"
        raise UsageError(f"--compat {rules.compat} fixes the ids and labels, so leave out {flag}.")
