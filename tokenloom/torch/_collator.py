"""Rows to a padded batch."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from tokenloom.pipeline.output.folder import Output
from tokenloom.torch._batch import CollatedBatch
from tokenloom.torch._images import ImageInputs, has_image_files
from tokenloom.torch._packing import (
    boundaries,
    check_isolation,
    flattened,
    has_linear_attention,
    probe_rows,
)
from tokenloom.torch._padding import ColumnLayout, RowList, gather, with_weights_alike
from tokenloom.torch._rows import PackedRow
from tokenloom.torch._split import Folder, StorageOptions
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import (
    ATTENTION_MASK,
    IMAGES,
    INPUT_IDS,
    LABELS,
    OPTIONAL_COLUMNS,
    TOKEN_TYPE_IDS,
    Column,
)
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.ragged import Array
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
    # `from_output` sets it, for an output with images.
    _images: ImageInputs | None = field(default=None, repr=False, compare=False)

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
        """The task, the pad id, the packing and a vision model's processor come from the output."""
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
        if not self._images and IMAGES.name in rows[0] and any(map(has_image_files, rows)):
            raise UsageError("These rows have images. Make the collator with Collator.from_output.")
        try:
            rows = with_weights_alike(rows)
            columns = self._with_images(rows) if self._images else self._columns(rows)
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
        rows, images = probe_rows(), self._images
        if images:
            rows = [
                row | {IMAGES.name: [images.blank]} for row in probe_rows(images.blank_ids.tolist())
            ]
        collate = Collator(Task.SFT, self.pad_id, packed=True, flatten=self.flatten, _images=images)
        probe = collate(rows)
        check_isolation(model, probe.to(next(model.parameters()).device))

    def _with_images(self, rows: RowList) -> dict[str, Any]:
        assert self._images
        rows = self._images.with_an_image(rows, Task(self.task))
        columns = self._columns(rows)
        return columns | self._images.of(rows, columns)

    def _columns(self, rows: RowList) -> dict[str, Any]:
        match self.task:
            case Task.PREFERENCE:
                prompt, _ = self._inputs(rows, "prompt", left=True)
                return prompt | self._causal(rows, "chosen") | self._causal(rows, "rejected")
            case Task.PROMPT:
                # Generation goes on from the last slot.
                return self._inputs(rows, "", left=True)[0]
            case Task.KTO:
                return self._causal(rows) | {"label": np.array([bool(r["label"]) for r in rows])}
            case Task.CLASSIFY:
                return self._classify(rows)
            case Task.SEQ2SEQ:
                # A decoder reads its target from the start, whichever side the source pads on.
                layout = ColumnLayout.of(rows, LABELS.name, [], False, self.pad_to_multiple_of or 1)
                source, _ = self._inputs(rows, "", self._left)
                return source | {"labels": layout.place(rows, LABELS, self.pad_id)}
        is_packed = self.packed or "seq_lengths" in rows[0]
        return self._packed(rows) if is_packed else self._causal(rows)

    @property
    def _left(self) -> bool:
        return self.padding_side == "left"

    def _ids(self, rows: RowList, part: str, left: bool) -> tuple[Array, ColumnLayout]:
        ids, mask = INPUT_IDS.of(part), ATTENTION_MASK.of(part).name
        masks = gather(rows, mask) if mask in rows[0] else []
        layout = ColumnLayout.of(rows, ids.name, masks, left, self.pad_to_multiple_of or 1)
        return layout.place(rows, ids, self.pad_id), layout

    def _inputs(self, rows: RowList, part: str, left: bool) -> tuple[dict[str, Any], ColumnLayout]:
        ids, layout = self._ids(rows, part, left)
        return {INPUT_IDS.of(part).name: ids, ATTENTION_MASK.of(part).name: layout.mask()}, layout

    def _causal(self, rows: RowList, part: str = "") -> dict[str, Any]:
        batch, layout = self._inputs(rows, part, self._left)
        for column in (target.of(part) for target in _targets(rows)):
            values = batch[column.name] = layout.place(rows, column, self.pad_id)
            if self._left:
                # Or a row's first token would be predicted from padding.
                values[:, 1:][batch[ATTENTION_MASK.of(part).name][:, :-1] == 0] = column.padding
        if self._left:
            batch[f"{part}_position_ids" if part else "position_ids"] = layout.positions()
        return batch

    def _packed(self, rows: RowList) -> dict[str, Any]:
        rows = [row.data if isinstance(row, PackedRow) else row for row in rows]
        if self.flatten:
            rows = [flattened(rows, [INPUT_IDS, *_targets(rows)])]
        ids, layout = self._ids(rows, "", self._left)
        batch, apart = {"input_ids": ids}, boundaries(gather(rows, "seq_lengths"), layout)
        for column in _targets(rows):
            batch[column.name] = layout.place(rows, column, self.pad_id)
            batch[column.name].put(apart["cu_seq_lens_q"][:-1], column.filler(self.pad_id))
        return batch | apart

    def _classify(self, rows: RowList) -> dict[str, Any]:
        batch, layout = self._inputs(rows, "", self._left)
        if "token_type_ids" in rows[0]:
            if self._left:
                raise UsageError(
                    "These rows are for an encoder, which classifies by its first slot. "
                    "Pad them on the right."
                )
            batch["token_type_ids"] = layout.place(rows, TOKEN_TYPE_IDS, self.pad_id)
        if self._left:
            batch["position_ids"] = layout.positions()
        batch["labels"] = np.array([int(row["labels"]) for row in rows], np.int64)
        batch["last_token_index"] = np.array([span.stop - 1 for span in layout.spans])
        return batch


def _targets(rows: RowList) -> list[Column]:
    """The labels, and what goes with them in these rows."""
    return [LABELS, *(it for it in OPTIONAL_COLUMNS if it.is_target and it.name in rows[0])]


def collator_settings(output: Output) -> dict[str, Any]:
    manifest = output.manifest
    return {
        "task": manifest.task.value,
        # With neither a pad token nor EOS, any id serves: padding is masked.
        "pad_id": manifest.tokenizer.pad_id or 0,
        "packed": bool(manifest.recipe.get("pack")),
        "_images": ImageInputs.of_output(output),
    }
