"""The notes about the kinds of trained tokens and their loss weights."""

from collections.abc import Iterator

from tokenloom.pipeline.output.manifest import OutputStats
from tokenloom.pipeline.terminal import counted, listed, share
from tokenloom.transforms.core.choices import Kind, Task
from tokenloom.transforms.core.notices import Notice, note
from tokenloom.transforms.core.rules import Rules


def notices_of_empty_reasoning(stats: OutputStats, rules: Rules) -> Iterator[Notice]:
    is_decided = Kind.EMPTY_REASONING in rules.loss_weight or rules.task is not Task.SFT
    if (
        not is_decided
        and not rules.compat
        and stats.empty_reasoning_turns > stats.trained_turns / 2
    ):
        yield note(
            "empty_reasoning",
            f"{share(stats.empty_reasoning_turns, stats.trained_turns)} of the trained turns have "
            "an empty reasoning block, which teaches the model not to reason. Mask it with "
            "--loss-weight empty_reasoning=0, or say with empty_reasoning=1 that it is meant.",
        )


def notices_of_weights(stats: OutputStats, rules: Rules) -> Iterator[Notice]:
    """Notes on the weights of the whole output, since one source may well lack a kind."""
    seen = {*stats.trained_by_kind, *stats.masked_by_kind}
    if absent := [it for it in Kind if it not in seen and rules.loss_weight.get(it, 1) != 1]:
        yield note(
            "loss_weight_unused",
            f"--loss-weight names {listed(absent)}, but no row has a token of that kind.",
        )
    if stats.weighted:
        yield note(
            "loss_weights",
            f"The column loss_weights has weights other than 0 and 1, for "
            f"{counted(stats.weighted, 'example')}. A stock trainer ignores them: add "
            "tokenloom.torch.WeightedLoss to it.",
        )
