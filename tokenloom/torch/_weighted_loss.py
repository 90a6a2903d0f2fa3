"""A trainer mixin that applies the column `loss_weights`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from tokenloom.torch._collator import Collator
from tokenloom.torch._padding import RowList, with_weights_alike
from tokenloom.transforms.core.columns import LOSS_WEIGHTS
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.libraries import require_transformers
from tokenloom.transforms.core.rules import IGNORED

_WEIGHTS = LOSS_WEIGHTS.name


class WeightedLoss:
    """Makes `Trainer` or `SFTTrainer` multiply each token's loss by its weight.

        class WeightedTrainer(WeightedLoss, Trainer): ...

    The sum is divided by the number of trained tokens in the whole step, across accumulation and
    ranks. So rows without the column get the trainer's usual loss.
    """

    args: Any
    model: Any
    data_collator: Any
    compute_loss_func: Any
    _signature_columns: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in cls.__mro__[1 : cls.__mro__.index(WeightedLoss)]:
            if hasattr(base, "compute_loss") and not issubclass(base, WeightedLoss):
                raise UsageError(
                    f"{base.__name__} would compute the loss without the weights. Name "
                    f"WeightedLoss first: class {cls.__name__}(WeightedLoss, {base.__name__})."
                )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Under 5.4, gradients that are accumulated have the wrong scale.
        require_transformers("5.20", "WeightedLoss")
        super().__init__(*args, **kwargs)
        self._loss_weights: torch.Tensor | None = None
        # SFTTrainer gets log-probabilities from the model, to save the memory of the logits.
        self._is_sft = hasattr(self.args, "loss_type")
        is_other = self._is_sft and (
            self.args.loss_type != "nll" or self.args.label_smoothing_factor
        )
        if is_other or self.compute_loss_func:
            raise UsageError(
                "WeightedLoss weighs the plain cross-entropy. Leave out compute_loss_func, and "
                "under SFTTrainer also loss_type and label_smoothing_factor."
            )
        if not self._is_sft:
            self.compute_loss_func = self._weighted_cross_entropy
        if not isinstance(self.data_collator, Collator):
            self.data_collator = _WeightCollator(self.data_collator)

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if "shift_labels" in inputs:
            raise UsageError("WeightedLoss does not support context or sequence parallelism.")
        inputs = dict(inputs)
        self._loss_weights = inputs.pop(_WEIGHTS, None)
        compute_loss = super().compute_loss  # type: ignore[misc]
        if not self._is_sft or self._loss_weights is None:
            return compute_loss(model, inputs, *args, **kwargs)
        with model.register_forward_hook(self._weigh_log_probs, with_kwargs=True):
            return compute_loss(model, inputs, *args, **kwargs)

    def _weigh_log_probs(self, model: Any, args: Any, inputs: dict[str, Any], outputs: Any) -> None:
        # A pass without labels only fetches the logits for `compute_metrics`.
        if "labels" in inputs:
            outputs["log_probs"] = self._weighed(outputs["log_probs"])

    def _weighted_cross_entropy(
        self, outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        logits = outputs["logits"][:, :-1].float()
        targets = labels[:, 1:].to(logits.device)
        losses = cross_entropy(
            logits.flatten(0, 1),
            targets.flatten(),
            ignore_index=IGNORED,
            reduction="none",
            label_smoothing=self.args.label_smoothing_factor,
        )
        total, count = self._weighed(losses.view_as(targets)).sum(), (targets != IGNORED).sum()
        if (balancing := outputs.get("aux_loss")) is not None:
            # A mixture of experts adds this itself only when it is given the labels.
            total += self.model.config.get_text_config().router_aux_loss_coef * balancing * count
        tokens = count if num_items_in_batch is None else torch.as_tensor(num_items_in_batch)
        return total / tokens.to(total.device).clamp(min=1)

    def _weighed(self, predicted: torch.Tensor) -> torch.Tensor:
        """Multiplies each token's value by its loss weight.

        `predicted` has a value for each token but a row's first.
        """
        if self._loss_weights is None:
            return predicted
        return predicted * self._loss_weights[:, 1:].to(predicted.device)

    def _set_signature_columns_if_needed(self) -> None:
        """Keeps the trainer from removing `loss_weights`, which the model does not name."""
        super()._set_signature_columns_if_needed()  # type: ignore[misc]
        self._signature_columns = sorted({*self._signature_columns, _WEIGHTS})

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """Leaves weighted rows as they are. SFTTrainer would cut or pack them without their
        weights."""
        if _WEIGHTS not in (dataset.column_names or next(iter(dataset))):
            return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]
        if any(getattr(it, "packing", False) for it in (*args, *kwargs.values())):
            raise UsageError(
                "SFTTrainer's packing drops loss_weights. Leave packing=True out, and make the "
                "output with --pack."
            )
        return dataset


@dataclass(frozen=True)
class _WeightCollator:
    """Adds the weights to the batch of a collator that knows only labels."""

    collate: Callable[[list[dict[str, Any]]], Any]

    def __call__(self, rows: RowList) -> Any:
        def bare(row: Any) -> dict[str, Any]:
            return {name: row[name] for name in row if name != _WEIGHTS}

        batch, rows = self.collate(list(map(bare, rows))), with_weights_alike(rows)
        if _WEIGHTS not in rows[0]:
            return batch
        # Collated in place of the labels, each weight's number shows where that weight belongs.
        weights = [torch.as_tensor(row[_WEIGHTS], dtype=torch.float32) for row in rows]
        numbers = torch.arange(sum(map(len, weights))).split([len(it) for it in weights])
        numbered = [
            bare(row) | {"labels": it.tolist()} for row, it in zip(rows, numbers, strict=True)
        ]
        places = self.collate(numbered)["labels"].clamp(min=0)
        batch[_WEIGHTS] = torch.cat(weights)[places] * (batch["labels"] != IGNORED)
        return batch
