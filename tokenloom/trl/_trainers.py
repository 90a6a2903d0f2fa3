"""The subclasses. All that they know of TRL's private parts is in this file."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import datasets
import torch
from accelerate import PartialState  # type: ignore[import-untyped]
from trl.trainer import dpo_trainer, kto_trainer

from tokenloom.torch import TokenDataset
from tokenloom.torch._images import ImageInputs
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.errors import UsageError
from tokenloom.trl._columns import IMAGE_FILES, split_rows, with_mismatched_answers
from tokenloom.trl._version_check import incompatible

Collate = Callable[[list[dict[str, Any]]], dict[str, Any]]
_ROWS_AT_ONCE = 1024
_PICTURES = datasets.List(datasets.Image())


@dataclass(frozen=True)
class _LabelMaskingCollator:
    """Runs TRL's collator, then takes the loss off the tokens that our labels leave out."""

    collate: Collate
    # For each mask of the batch, the columns that it is made from, in order.
    masks: Mapping[str, tuple[str, ...]]
    images: ImageInputs | None

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.collate(rows)
        if images := self.images:
            ids = {name: it.numpy() for name, it in batch.items() if name.endswith("input_ids")}
            # DPO has all the chosen rows, and then all the rejected ones.
            files = [{IMAGES.name: row.get(IMAGE_FILES, ())} for row in rows]
            added = images.of(files * (len(batch["input_ids"]) // len(rows)), ids)
            batch |= {name: torch.as_tensor(value) for name, value in added.items()}
        for name, columns in self.masks.items():
            if columns[0] not in rows[0]:
                continue
            trained = torch.cat([torch.tensor(row[column]) for column in columns for row in rows])
            if name not in batch or batch[name].sum() != len(trained):
                raise incompatible(f"the collator gives no {name} over exactly the answers")
            batch[name][batch[name] != 0] = trained.to(batch[name].dtype)
        return batch


class _PretokenizedMixin:
    _task: ClassVar[Task]
    _masks: ClassVar[Mapping[str, tuple[str, ...]]]
    # One of these sets of columns is in the task's rows, whatever their profile.
    _column_sets: ClassVar[tuple[set[str], ...]]
    _signature_columns: Any
    _images: ImageInputs | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(super().__init__).bind(*args, **kwargs)
        # TRL looks at this one before it prepares it.
        if given.arguments.get("train_dataset") is not None:
            given.arguments["train_dataset"] = self._split(given.arguments["train_dataset"])
        super().__init__(*given.args, **given.kwargs)

    # A property, because TRL both makes its collator and uses it within its constructor.
    @property
    def data_collator(self) -> Any:
        return self._collator

    @data_collator.setter
    def data_collator(self, collate: Any) -> None:
        if isinstance(collate, _LabelMaskingCollator):
            collate = collate.collate
        if getattr(collate, "max_length", None) is not None:
            collate = copy.copy(collate)
            collate.max_length = None
        self._collator = _LabelMaskingCollator(collate, self._masks, self._images)

    def _set_signature_columns_if_needed(self) -> None:
        super()._set_signature_columns_if_needed()  # type: ignore[misc]
        ours = (name for names in self._masks.values() for name in names)
        self._signature_columns = sorted({*self._signature_columns, *ours, IMAGE_FILES})

    def _prepare_dataset(
        self, dataset: Any, processing_class: Any, args: Any, dataset_name: str
    ) -> Any:
        return self._split(dataset)

    def _split(self, dataset: Any) -> Any:
        if isinstance(dataset, TokenDataset):
            self._images = self._images or ImageInputs.of_output(dataset._split.output)
            dataset = dataset.to_datasets()
        if not isinstance(dataset, datasets.Dataset | datasets.IterableDataset):
            raise UsageError(
                f"{type(self).__name__} takes a TokenDataset or one split from `datasets`, "
                f"not a {type(dataset).__name__}."
            )
        columns = _columns(dataset)
        if next(iter(self._masks.values()))[0] in columns:
            return dataset
        if not any(names.issubset(columns) for names in self._column_sets):
            raise UsageError(
                f"{type(self).__name__} takes the rows of `tokenloom run --task {self._task}`, "
                f"and these have the columns {', '.join(columns)}. For text, use TRL's own trainer."
            )
        if self._images is None and (dataset.features or {}).get(IMAGES.name) == _PICTURES:
            raise UsageError(
                "These rows have images, which need the processor in their output. Give "
                f"{type(self).__name__} a TokenDataset of that output as train_dataset."
            )
        return _mapped(dataset, split_rows, _ROWS_AT_ONCE, task=self._task)


class DPOTrainer(_PretokenizedMixin, dpo_trainer.DPOTrainer):
    """`trl.DPOTrainer`, for the rows of a preference output. It ignores `max_length`."""

    _task = Task.PREFERENCE
    _masks = {"completion_mask": ("chosen_trained", "rejected_trained")}
    _column_sets = ({"prompt_input_ids", "chosen_labels"}, {"prompt_length", "chosen_labels"})


class KTOTrainer(_PretokenizedMixin, kto_trainer.KTOTrainer):
    """`trl.KTOTrainer`, for the rows of a kto output. `max_length` cuts only the KL term's rows."""

    _task = Task.KTO
    _masks = {
        "completion_mask": ("completion_trained",),
        "KL_completion_mask": ("KL_completion_trained",),
    }
    _column_sets = ({"labels", "label"}, {"labels", "kto_tags"})

    def _prepare_dataset(
        self, dataset: Any, processing_class: Any, args: Any, dataset_name: str
    ) -> Any:
        dataset = self._split(dataset)
        if "KL_completion_ids" in _columns(dataset):
            return dataset
        # KTO reads its rows in order, so this is its only shuffle.
        if dataset_name == "train" and isinstance(dataset, datasets.Dataset):
            dataset = dataset.shuffle(seed=args.seed, keep_in_memory=True)
        if not self.calculate_KL:
            return dataset
        size = args.per_device_train_batch_size
        limits = {"batch_size": size, "max_length": args.max_length}
        return _mapped(dataset, with_mismatched_answers, -(-_ROWS_AT_ONCE // size) * size, **limits)


def _columns(dataset: Any) -> list[str]:
    return list(dataset.column_names or next(iter(dataset)))


def _mapped(dataset: Any, function: Callable[..., Any], rows: int, /, **arguments: Any) -> Any:
    """One process maps, and the others find the result in the cache of `datasets`."""
    with PartialState().local_main_process_first():
        tables = dataset.with_format("arrow")
        mapped = tables.map(function, batched=True, batch_size=rows, fn_kwargs=arguments)
    return mapped.with_format(None)
