"""Checks a shard's columns, and the ids, masks and labels of all of its rows at once.

The schemas are stated here a second time, so that a fault in the code that writes them shows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.pipeline.output.manifest import Manifest
from tokenloom.pipeline.verify.verdict import Problem
from tokenloom.transforms.core.choices import Task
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
    "trained_padding": "{0} trains on padding.",
    "nothing_trained": "{0} leaves an example with nothing to train on.",
    "doubled_bos": "An example in {0} begins with BOS twice.",
    "doubled_eos": "A text or answer in {0} ends with EOS twice.",
    "prompt_not_shared": "{0} does not begin with prompt_input_ids.",
    "trained_prompt": "{0} trains on the prompt.",
    "wrong_seq_lengths": "seq_lengths does not divide the row's tokens into examples.",
    "trained_across_examples": "A packed example's first token is trained from the one before.",
    "unknown_class": "labels is none of the {0:,} classes in the manifest.",
}


@dataclass(frozen=True)
class _Sequence:
    """The ids of each row without its padding, and which of them are trained."""

    ids: Ragged
    trained: Flags


class RowChecker:
    """For one shard, whose columns are those of the default profile and hold no null."""

    def __init__(self, rows: pa.Table, manifest: Manifest, path: str) -> None:
        self._rows, self._manifest, self._path = rows, manifest, path
        self._max_length: int | None = manifest.recipe["max_length"]
        self.problems: list[Problem] = []
        self.tokens = 0

    def check(self) -> None:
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
                self._check_labelled("")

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
        """None where the columns do not line up."""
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
        """Only the ends count. In between, a BOS can open every turn, and RoBERTa parts two texts
        with two EOS. Phi-3's template writes an EOS that is not trained after the last turn's."""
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
    """Finding the few faults is cheaper than counting them in every row."""
    found = np.zeros(len(rows), bool)
    found[np.searchsorted(rows.offsets, np.flatnonzero(where), "right") - 1] = True
    return found


_IDS, _MASK = pa.list_(pa.int32()), pa.list_(pa.int8())
_INPUT = {"input_ids": _IDS, "attention_mask": _MASK}
_LABELLED = {**_INPUT, "labels": _IDS}
_PAIR = {"prompt": _INPUT, "chosen": _LABELLED, "rejected": _LABELLED}
_COLUMNS = {
    Task.PREFERENCE: {f"{part}_{name}": _LABELLED[name] for part in _PAIR for name in _PAIR[part]},
    Task.KTO: {**_LABELLED, "label": pa.bool_()},
    Task.PROMPT: _INPUT,
    Task.CLASSIFY: {**_INPUT, "labels": pa.int64()},
}


def column_faults(rows: pa.Table, manifest: Manifest) -> Iterator[str]:
    """`rows` has the default profile. Columns that the user added are not looked at."""
    expected = dict(_COLUMNS.get(manifest.task, _LABELLED))
    if manifest.recipe["pack"]:
        expected["seq_lengths"] = _IDS
    if manifest.task is Task.PROMPT and "prompt" not in rows.column_names:
        yield "It must have one column prompt."
    if manifest.task is Task.CLASSIFY and "token_type_ids" in rows.column_names:
        expected["token_type_ids"] = _MASK
    for name, kind in expected.items():
        if rows.column_names.count(name) != 1:
            yield f"It must have one column {name}."
        elif rows[name].type != kind:
            yield f"The column {name} is {rows[name].type}, not {kind}."
        elif rows[name].null_count or (kind.num_fields and _has_null_items(rows[name])):
            yield f"The column {name} holds nulls."


def _has_null_items(lists: pa.ChunkedArray) -> bool:
    return any(chunk.flatten().null_count for chunk in lists.chunks)
