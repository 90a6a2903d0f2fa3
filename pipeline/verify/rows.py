"""Checks a shard's columns, and the ids, masks and labels of all of its rows at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.pipeline.output.manifest import Manifest
from tokenloom.pipeline.verify import images
from tokenloom.pipeline.verify.verdict import Problem
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import (
    IMAGES,
    LOSS_WEIGHTS,
    OPTIONAL_COLUMNS,
    SEQ_LENGTHS,
    TOKEN_TYPE_IDS,
    task_columns,
)
from tokenloom.transforms.core.ragged import Flags, Ints, Ragged, filtered, offsets_of, ragged
from tokenloom.transforms.core.rules import IGNORED

_DETAILS = {
    "unequal_lengths": "{0} is not as long as {1}.",
    "empty_row": "{0} has no token.",
    "too_long": "{0} is longer than the max length, {1}.",
    "not_padded": "{0} is not padded to the max length, {1}.",
    "id_out_of_range": "{0} holds an id outside the vocabulary of {1:,}.",
    "wrong_mask": "{0} is not one stretch of 1s with 0s for padding.",
    "wrong_label": "{0} holds a value that is neither -100 nor the id at its place. "
    "Labels are stored unshifted.",
    "wrong_weight": "loss_weights must be 0 where the label is -100, and elsewhere a finite "
    "number above 0.",
    "trained_padding": "{0} trains on padding.",
    "nothing_trained": "{0} leaves an example with nothing to train on.",
    "doubled_bos": "An example in {0} begins with BOS twice.",
    "doubled_eos": "A text or answer in {0} ends with EOS twice.",
    "prompt_not_shared": "{0} does not begin with prompt_input_ids.",
    "trained_prompt": "{0} trains on the prompt.",
    "wrong_seq_lengths": "seq_lengths does not divide the row's tokens into examples.",
    "trained_across_examples": "A packed example's first token is trained from the one before.",
    **images.DETAILS,
    "unknown_class": "labels is none of the {0:,} classes in the manifest.",
}


@dataclass(frozen=True)
class _Sequence:
    """The ids of each row without its padding, and which of them are trained."""

    ids: Ragged
    trained: Flags


class RowChecker:
    """Checks the rows of one shard, whose columns are those of the default profile and hold no
    null."""

    def __init__(self, rows: pa.Table, manifest: Manifest, path: str) -> None:
        self._rows, self._manifest, self._path = rows, manifest, path
        self._max_length: int | None = manifest.longest_max_length
        self.problems: list[Problem] = []
        self.tokens = 0

    def check(self) -> None:
        if (processor := self._manifest.tokenizer.processor) and IMAGES.is_in(self._rows.schema):
            for faulty, code, column in images.image_faults(self._rows, processor):
                self._flag(faulty, code, column)
        match self._manifest.task:
            case Task.PREFERENCE:
                self._check_pairs()
            case Task.CLASSIFY:
                self._check_unlabelled()
                self._check_classes()
            case Task.PROMPT:
                self._check_unlabelled()
            case Task.SEQ2SEQ:
                self._check_unlabelled()
                self._check_targets()
            case _:
                if self._check_labelled("") and LOSS_WEIGHTS.is_in(self._rows.schema):
                    self._check_weights()

    def _check_labelled(self, prefix: str) -> _Sequence | None:
        if (sequence := self._sequence(prefix, f"{prefix}labels")) is None:
            return None
        self.tokens += len(sequence.trained)
        examples, owners = sequence.ids, np.arange(len(self._rows))
        if self._manifest.recipe["pack"]:
            packs = self._column("seq_lengths")
            sums = np.diff(offsets_of(packs.values)[packs.offsets])
            wrong = (sums != sequence.ids.lengths) | _any(packs, packs.values < 1)
            if self._flag(wrong, "wrong_seq_lengths"):
                return None
            examples = Ragged(examples.values, offsets_of(packs.values))
            owners = np.repeat(owners, packs.lengths)
            follows = np.append(False, owners[1:] == owners[:-1])
            across = follows & sequence.trained[examples.starts]
            self._flag_rows(owners[across], "trained_across_examples")
        # An example of one token has nothing to predict it from.
        idle = (examples.count(sequence.trained) == 0) & (examples.lengths > 1)
        self._flag_rows(owners[idle], "nothing_trained", f"{prefix}labels")
        self._check_ends(examples, sequence.trained, owners, f"{prefix}input_ids")
        return sequence

    def _check_weights(self) -> None:
        if not self._differ_in_length(LOSS_WEIGHTS.name, "labels"):
            weights, trained = self._column(LOSS_WEIGHTS.name), self._column("labels").values >= 0
            is_weight = np.isfinite(weights.values) & (weights.values > 0)
            right = np.where(trained, is_weight, weights.values == 0)
            self._flag(_any(weights, ~right), "wrong_weight")

    def _check_unlabelled(self) -> None:
        if sequence := self._sequence("", None):
            self.tokens += len(sequence.trained)
            whole = np.ones_like(sequence.trained)
            self._check_ends(sequence.ids, whole, np.arange(len(self._rows)), "input_ids")

    def _check_pairs(self) -> None:
        prompt = self._sequence("prompt_", None)
        for prefix in ("chosen_", "rejected_"):
            if not (side := self._check_labelled(prefix)) or not prompt:
                continue
            lengths, name = prompt.ids.lengths, f"{prefix}input_ids"
            if not self._flag(side.ids.lengths < lengths, "prompt_not_shared", name):
                opening = side.ids.slice(0, lengths)
                differs = _any(opening, opening.values != prompt.ids.values)
                self._flag(differs, "prompt_not_shared", name)
                trained = side.ids.like(side.trained).slice(0, lengths).values
                self._flag(_any(opening, trained), "trained_prompt", f"{prefix}labels")

    def _check_classes(self) -> None:
        if "token_type_ids" in self._rows.column_names:
            self._differ_in_length("token_type_ids", "input_ids")
        if classes := len(self._manifest.labels):
            labels = self._rows["labels"].to_numpy()
            self._flag((labels < 0) | (labels >= classes), "unknown_class", classes)

    def _check_targets(self) -> None:
        labels = self._column("labels")
        trained = labels.values != IGNORED
        targets = filtered(labels, trained)
        self.tokens += len(targets.values)
        self._flag(targets.lengths == 0, "nothing_trained", "labels")
        self._check_ids(targets, "labels")
        self._check_ends(targets, trained[trained], np.arange(len(targets)), "labels")

    def _sequence(self, prefix: str, labels_name: str | None) -> _Sequence | None:
        """Checks a sequence's columns, and returns it unless their lengths differ."""
        ids_name, mask_name = f"{prefix}input_ids", f"{prefix}attention_mask"
        others = filter(None, (mask_name, labels_name))
        if [name for name in others if self._differ_in_length(name, ids_name)]:
            return None
        ids, mask = self._column(ids_name), self._column(mask_name)
        real = self._check_mask(mask, mask_name)
        self._check_ids(ids, ids_name)
        trained = np.zeros_like(real)
        if labels_name:
            labels = self._column(labels_name).values
            trained = labels != IGNORED
            self._flag(_any(ids, trained & (labels != ids.values)), "wrong_label", labels_name)
            self._flag(_any(ids, trained & ~real), "trained_padding", labels_name)
        unpadded = filtered(ids, real)
        # A pair's prompt can be empty, and need not fill the max length.
        if prefix != "prompt_":
            self._flag(unpadded.lengths == 0, "empty_row", ids_name)
            if self._manifest.recipe["pad_to_max_length"] and self._max_length:
                self._flag(ids.lengths < self._max_length, "not_padded", ids_name, self._max_length)
        return _Sequence(unpadded, trained[real])

    def _check_mask(self, mask: Ragged, name: str) -> Flags:
        real: Flags = mask.values != 0
        follows_real = np.append(False, real)[:-1]
        follows_real[mask.starts[mask.lengths > 0]] = False
        broken = mask.count(real & ~follows_real) > 1
        self._flag(broken | _any(mask, real & (mask.values != 1)), "wrong_mask", name)
        return real

    def _check_ids(self, ids: Ragged, name: str) -> None:
        size = self._manifest.tokenizer.vocab_size
        self._flag(
            _any(ids, (ids.values < 0) | (ids.values >= size)), "id_out_of_range", name, size
        )
        if self._max_length:
            self._flag(ids.lengths > self._max_length, "too_long", name, self._max_length)

    def _check_ends(self, examples: Ragged, trained: Flags, owners: Ints, name: str) -> None:
        """Finds a doubled BOS at the start of an example, or a doubled EOS at its end.

        In between they can be right: RoBERTa parts two texts with two EOS. So can a second EOS
        that is not trained, which Phi-3's template writes.
        """
        bos, eos = self._manifest.tokenizer.bos_id, self._manifest.tokenizer.eos_id
        if bos is not None:
            self._flag_rows(owners[examples.matches(0, [bos, bos])], "doubled_bos", name)
        if eos is not None:
            continues = np.append(trained, False)[1:]
            continues[examples.ends[examples.lengths > 0] - 1] = False
            ends = trained & ~continues
            is_eos = examples.values == eos
            follows_eos = np.append(False, is_eos)[:-1]
            follows_eos[examples.starts[examples.lengths > 0]] = False
            self._flag_rows(
                owners[_any(examples, ends & is_eos & follows_eos)], "doubled_eos", name
            )

    def _differ_in_length(self, name: str, other: str) -> bool:
        differing = self._column(name).lengths != self._column(other).lengths
        return self._flag(differing, "unequal_lengths", name, other)

    def _column(self, name: str) -> Ragged:
        return ragged(self._rows[name])

    def _flag(self, faulty: Flags, code: str, *values: object) -> bool:
        return self._flag_rows(np.flatnonzero(faulty), code, *values)

    def _flag_rows(self, rows: Ints, code: str, *values: object) -> bool:
        if len(rows):
            detail = _DETAILS[code].format(*values)
            self.problems.append(
                Problem(code, self._path, detail, int(rows[0]) + 1, len(set(rows)))
            )
        return len(rows) > 0


def _any(rows: Ragged, where: Flags) -> Flags:
    """For each row, whether any of its tokens is flagged."""
    found = np.zeros(len(rows), bool)
    found[np.searchsorted(rows.offsets, np.flatnonzero(where), "right") - 1] = True
    return found


def column_faults(rows: pa.Table, manifest: Manifest) -> Iterator[str]:
    """What is wrong with the columns of the default profile. Carried ones are not checked."""
    expected = list(task_columns(manifest.task))
    if manifest.recipe["pack"]:
        expected.append(SEQ_LENGTHS)
    if manifest.task is Task.PROMPT and "prompt" not in rows.column_names:
        yield "It must have one column prompt."
    carried = manifest.carried
    own = [
        it for it in rows.column_names if it not in carried or f"carried_{it}" in rows.schema.names
    ]
    expected += [it for it in (TOKEN_TYPE_IDS, *OPTIONAL_COLUMNS) if it.name in own]
    for name, kind in ((column.name, column.type) for column in expected):
        if rows.column_names.count(name) != 1:
            yield f"It must have one column {name}."
        elif rows[name].type != kind:
            yield f"The column {name} is {rows[name].type}, not {kind}."
        elif rows[name].null_count or (kind.num_fields and _has_null_items(rows[name])):
            yield f"The column {name} holds nulls."


def _has_null_items(lists: pa.ChunkedArray) -> bool:
    return any(chunk.flatten().null_count for chunk in lists.chunks)
