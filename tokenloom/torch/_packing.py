"""Keeps the examples of a packed row from seeing each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tokenloom.torch._padding import ColumnLayout, RowList, gather
from tokenloom.transforms.core.columns import Column
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.ragged import Array


def boundaries(packs: list[Array], layout: ColumnLayout) -> dict[str, Any]:
    """What transformers needs in place of an attention mask. Padding is one more example.

    Eager, SDPA and flex attention build their mask from positions that start again, but only with
    no mask and no cache. Flash attention reads `cu_seq_lens_*`, and recurrent kernels `seq_idx`.
    """
    parts = []
    for span, pack in zip(layout.spans, packs, strict=True):
        parts += [span.start, *pack.tolist(), layout.width - span.stop]
    lengths = np.array([length for length in parts if length])
    bounds = np.append(0, np.cumsum(lengths)).astype(np.int32)
    counting = np.arange(layout.width)
    positions = np.concatenate([counting[:length] for length in parts])
    numbers = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    return {
        "position_ids": positions.reshape(len(packs), layout.width),
        "seq_idx": numbers.reshape(len(packs), layout.width),
        **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), bounds),
        **dict.fromkeys(("max_length_q", "max_length_k"), int(lengths.max())),
        "use_cache": False,
    }


def flattened(rows: RowList, of_tokens: Sequence[Column]) -> dict[str, Array]:
    """Packed rows as one, without the padding that they were stored with."""
    names = {*(it.name for it in of_tokens), "seq_lengths", *({"attention_mask"} & rows[0].keys())}
    joined = {name: np.concatenate(gather(rows, name)) for name in names}
    if "attention_mask" in joined:
        real = joined.pop("attention_mask") != 0
        joined |= {it.name: joined[it.name][real] for it in of_tokens}
    return joined


def has_linear_attention(model: torch.nn.Module) -> bool:
    config: Any = getattr(model, "config", None)
    text = getattr(config, "text_config", config)
    return "linear_attention" in (getattr(text, "layer_types", None) or ())


def probe_rows(image_ids: Sequence[int] = ()) -> list[dict[str, Any]]:
    """One second example behind two different first ones, and with two different last tokens."""
    rows = ([*range(start, start + 8), 5, *image_ids, 6, 7, start] for start in (10, 20))
    return [{"input_ids": ids, "labels": ids, "seq_lengths": [8, len(ids) - 8]} for ids in rows]


def check_isolation(model: torch.nn.Module, probe: dict[str, Any]) -> None:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            logits = model(**{name: probe[name] for name in probe if name != "labels"}).logits
    finally:
        for module, training in modes.items():
            module.training = training
    one, other = logits.reshape(2, -1, logits.shape[-1])[:, 8:-1].float()
    rounding = max(1e-5, 2 * torch.finfo(next(model.parameters()).dtype).eps)
    if (one - other).norm() > rounding * one.norm():
        raise UsageError(
            f"In {type(model).__name__}, packed examples see each other or their own later "
            "tokens. Train it on an output made without --pack."
        )
