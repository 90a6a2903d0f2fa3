"""Rows to a padded batch."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import torch

from tokenloom.pipeline.output.folder import Output
from tokenloom.torch._batch import CollatedBatch
from tokenloom.torch._packing import (
    PROBE,
    boundaries,
    check_isolation,
    flattened,
    has_linear_attention,
)
from tokenloom.torch._padding import ColumnLayout, RowList, gather
from tokenloom.torch._rows import PackedRow
from tokenloom.torch._split import Folder, StorageOptions
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.ragged import Array
from tokenloom.transforms.core.rules import IGNORED
from tokenloom.transforms.storage import Storage


@dataclass(frozen=True)
class Collator:
    """Pads to the longest row of a batch, by position and never by id.

    The batch holds what a model takes. `keep` names other columns to pass on, as plain lists.
    `flatten` joins the packed rows of a batch into one, as linear attention needs.
    """

    task: str
    pad_id: int
    _: KW_ONLY
    packed: bool = False
    padding_side: Literal["left", "right"] = "right"
    pad_to_multiple_of: int | None = None
    keep: Sequence[str] = ()
    flatten: bool = False

    @classmethod
    def from_output(
        cls,
        output: Folder,
        *,
        padding_side: Literal["left", "right"] = "right",
        pad_to_multiple_of: int | None = None,
        keep: Sequence[str] = (),
        flatten: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> "Collator":
        """The task, the pad id and the packing come from the manifest."""
        opened = Output.open(output, Storage(storage_options or {}))
        return cls(
            **collator_settings(opened),
            padding_side=padding_side,
            pad_to_multiple_of=pad_to_multiple_of,
            keep=keep,
            flatten=flatten,
        )

    def __post_init__(self) -> None:
        tasks = [task.value for task in Task if task is not Task.AUTO]
        if self.task not in tasks:
            raise UsageError(f"The task is {self.task!r}, not one of {', '.join(tasks)}.")
        if self.padding_side not in ("left", "right"):
            raise UsageError(f'padding_side is {self.padding_side!r}, not "left" or "right".')
        if self.pad_to_multiple_of is not None and self.pad_to_multiple_of < 1:
            raise UsageError("pad_to_multiple_of must be at least 1.")
        if isinstance(self.keep, str):
            raise UsageError(f"keep takes a list, as in keep=[{self.keep!r}].")

    def __call__(self, rows: RowList) -> CollatedBatch:
        try:
            columns = self._columns(rows)
            kept = {name: [row[name] for row in rows] for name in self.keep}
        except KeyError as missing:
            raise UsageError(
                f"A row has no column {missing}, only {', '.join(rows[0]) or 'none'}. Under "
                "Trainer, set remove_unused_columns=False. Read an output that was made with "
                "--profile through TokenDataset."
            ) from None
        batch = CollatedBatch()
        for name, value in (columns | kept).items():
            batch[name] = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        return batch

    def check_packing(self, model: torch.nn.Module) -> None:
        """Runs the model on two tiny packed rows, and raises if their examples see each other."""
        if has_linear_attention(model) and not self.flatten:
            raise UsageError(
                f"{type(model).__name__} has linear attention, whose kernels take packed examples "
                "only in a batch of one row. Make the Collator with flatten=True."
            )
        probe = Collator(Task.SFT, self.pad_id, packed=True, flatten=self.flatten)(PROBE)
        check_isolation(model, probe.to(next(model.parameters()).device))

    def _columns(self, rows: RowList) -> dict[str, Any]:
        match self.task:
            case Task.PREFERENCE:
                prompt, _ = self._inputs(rows, "prompt_", left=True)
                return prompt | self._causal(rows, "chosen_") | self._causal(rows, "rejected_")
            case Task.PROMPT:
                # Generation goes on from the last slot.
                return self._inputs(rows, "", left=True)[0]
            case Task.KTO:
                return self._causal(rows) | {"label": np.array([bool(r["label"]) for r in rows])}
            case Task.CLASSIFY:
                return self._classify(rows)
            case Task.SEQ2SEQ:
                # A decoder reads its target from the start, whichever side the source pads on.
                target = gather(rows, "labels")
                layout = ColumnLayout.of(target, [], False, self.pad_to_multiple_of or 1)
                source, _ = self._inputs(rows, "", self._left)
                return source | {"labels": layout.place(target, IGNORED)}
        is_packed = self.packed or "seq_lengths" in rows[0]
        return self._packed(rows) if is_packed else self._causal(rows)

    @property
    def _left(self) -> bool:
        return self.padding_side == "left"

    def _ids(self, rows: RowList, prefix: str, left: bool) -> tuple[Array, ColumnLayout]:
        ids, mask = gather(rows, f"{prefix}input_ids"), f"{prefix}attention_mask"
        masks = gather(rows, mask) if mask in rows[0] else []
        layout = ColumnLayout.of(ids, masks, left, self.pad_to_multiple_of or 1)
        return layout.place(ids, self.pad_id), layout

    def _inputs(
        self, rows: RowList, prefix: str, left: bool
    ) -> tuple[dict[str, Any], ColumnLayout]:
        ids, layout = self._ids(rows, prefix, left)
        return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": layout.mask()}, layout

    def _causal(self, rows: RowList, prefix: str = "") -> dict[str, Any]:
        batch, layout = self._inputs(rows, prefix, self._left)
        labels = batch[f"{prefix}labels"] = layout.place(gather(rows, f"{prefix}labels"), IGNORED)
        if self._left:
            batch[f"{prefix}position_ids"] = layout.positions()
            # Or a row's first token would be predicted from padding.
            labels[:, 1:][batch[f"{prefix}attention_mask"][:, :-1] == 0] = IGNORED
        return batch

    def _packed(self, rows: RowList) -> dict[str, Any]:
        rows = [row.data if isinstance(row, PackedRow) else row for row in rows]
        if self.flatten:
            rows = [flattened(rows)]
        ids, layout = self._ids(rows, "", self._left)
        apart = boundaries(gather(rows, "seq_lengths"), layout)
        labels = layout.place(gather(rows, "labels"), IGNORED)
        labels.put(apart["cu_seq_lens_q"][:-1], IGNORED)
        return {"input_ids": ids, "labels": labels, **apart}

    def _classify(self, rows: RowList) -> dict[str, Any]:
        batch, layout = self._inputs(rows, "", self._left)
        if "token_type_ids" in rows[0]:
            if self._left:
                raise UsageError(
                    "These rows are for an encoder, which classifies by its first slot. "
                    "Pad them on the right."
                )
            batch["token_type_ids"] = layout.place(gather(rows, "token_type_ids"), 0)
        if self._left:
            batch["position_ids"] = layout.positions()
        batch["labels"] = np.array([int(row["labels"]) for row in rows], np.int64)
        batch["last_token_index"] = np.array([span.stop - 1 for span in layout.spans])
        return batch


def collator_settings(output: Output) -> dict[str, Any]:
    manifest = output.manifest
    return {
        "task": manifest.task.value,
        # With neither a pad token nor EOS, any id serves: padding is masked.
        "pad_id": manifest.tokenizer.pad_id or 0,
        "packed": bool(manifest.recipe.get("pack")),
    }
