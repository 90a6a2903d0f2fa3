"""An output read from front to back, a few shards at a time, with no copy on disk."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tokenloom.torch._collator import Collator, collator_settings
from tokenloom.torch._order import Order
from tokenloom.torch._ranks import (
    ALONE,
    Ranks,
    given_ranks,
    is_divided_by_accelerate,
    process_ranks,
)
from tokenloom.torch._rows import Row, Rows
from tokenloom.torch._split import Folder, OutputSplit, StorageOptions
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.storage import redact

T = TypeVar("T")
_log = logging.getLogger("tokenloom")

# Cells of memory shared with workers, which may persist from one epoch to the next.
_EPOCH, _START, _UNCOUNTED = range(3)
_NEEDS_LOADER = (
    "Workers and accelerate read ahead, so the stream cannot tell which rows were used. "
    "To save or resume, make the loader with stream.loader(batch_size, ...)."
)


class TokenStream(IterableDataset[Row]):
    """The rows of one split, divided evenly among ranks and workers.

    `window` shards are in memory and shuffled together. The ranks are torch.distributed's unless
    given. Call `set_epoch` before each epoch.
    """

    def __init__(
        self,
        output: Folder,
        split: str = "train",
        *,
        shuffle: bool = True,
        seed: int = 0,
        window: int = 4,
        rank: int | None = None,
        world_size: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if window < 1 or seed < 0:
            raise UsageError("`window` must be at least 1, and `seed` at least 0.")
        self._split = OutputSplit.open(output, split, storage_options)
        self._shuffle, self._seed, self._window = shuffle, seed, window
        self._given_ranks = given_ranks(rank, world_size)
        self._parent_ranks, self._parent_divides = ALONE, False
        self._shared = torch.zeros(3, dtype=torch.int64).share_memory_()
        self._used = 0

    @property
    def folder(self) -> str:
        """Where the rows are from: the version that LATEST named when this was opened."""
        return self._split.output.folder

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    @property
    def remainder(self) -> list[int]:
        """The rows that no rank reads in this epoch, as indexes of a TokenDataset."""
        return self._order(self._ranks()).remainder()

    def set_epoch(self, epoch: int) -> None:
        """Naming the current epoch keeps a loaded position."""
        if epoch != self.epoch:
            self._move_to(epoch, 0)

    def loader(self, batch_size: int, **options: Any) -> "StreamLoader":
        """Batches that `state_dict` keeps count of. The options are DataLoader's."""
        if not options.get("in_order", True):
            raise UsageError("With in_order=False there is no position to resume from.")
        options.setdefault("collate_fn", Collator(**collator_settings(self._split.output)))
        return StreamLoader(self, batch_size, options)

    def state_dict(self) -> dict[str, Any]:
        """Plain values, the same on every rank."""
        if self._shared[_UNCOUNTED] or get_worker_info():
            raise UsageError(_NEEDS_LOADER)
        place = {"folder": redact(self.folder), "epoch": self.epoch, "rows": self._used}
        return place | self._order_settings()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from there, with any batch size and number of workers."""
        for name, value in self._order_settings().items():
            if state[name] == value:
                continue
            if name == "shards":
                raise UsageError(
                    f"The state was saved from other rows, in {state['folder']}. "
                    "Open that version and split, or start a new epoch without the state."
                )
            raise UsageError(
                f"The state was saved with {name}={state[name]}, and this stream has {value}, "
                "which orders the rows differently. Match it, or start a new epoch without it."
            )
        self._move_to(state["epoch"], state["rows"])

    def __iter__(self) -> Iterator[Row]:
        in_worker = get_worker_info() is not None
        is_divided = is_divided_by_accelerate() or (in_worker and self._parent_divides)
        if not (in_worker or is_divided):
            return self._counted(self._read(self._ranks(), 1), 1)
        if self._shared[_START]:
            raise UsageError(_NEEDS_LOADER)
        self._shared[_UNCOUNTED] = 1
        # Divided here as well, a rank would train on only a share of its share.
        return self._read(ALONE if is_divided else self._ranks(), 1)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither the process group nor the call stack.
        parent = {"_parent_ranks": self._ranks(), "_parent_divides": is_divided_by_accelerate()}
        return self.__dict__ | parent

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._shared.share_memory_()

    def _ranks(self) -> Ranks:
        if self._given_ranks:
            return self._given_ranks
        if get_worker_info() and process_ranks() == ALONE:
            return self._parent_ranks
        return process_ranks()

    def _order(self, ranks: Ranks) -> Order:
        return Order(
            sizes=tuple(shard.rows for shard in self._split.shards),
            world_size=ranks.world_size,
            shuffle=self._shuffle,
            window=self._window,
            seed=self._seed,
            epoch=self.epoch,
        )

    def _order_settings(self) -> dict[str, Any]:
        return {
            "shards": fingerprint([shard.sha256 for shard in self._split.shards]),
            "shuffle": self._shuffle,
            "seed": self._seed,
            "window": self._window,
            "world_size": self._ranks().world_size,
        }

    def _move_to(self, epoch: int, rows: int) -> None:
        self._shared.copy_(torch.tensor([epoch, rows, 0]))
        self._used = rows

    def _counted(self, items: Iterable[T], rows_in_each: int) -> Iterator[T]:
        total = self._order(self._ranks()).rows_per_rank
        self._move_to(self.epoch, int(self._shared[_START]))
        for item in items:
            self._used = min(self._used + rows_in_each, total)
            yield item
        # A loaded position holds until the end of its epoch.
        self._shared[_START] = 0

    def _read(self, ranks: Ranks, batch_size: int) -> Iterator[Row]:
        """Workers take turns by batch, as the loader asks them, so their number changes nothing."""
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        order = self._order(ranks)
        if not order.rows_per_rank:
            raise UsageError(f"{self._split.rows} rows are too few for {ranks.world_size} ranks.")
        if ranks.rank == worker == 0:
            _report_remainder(order)
        passed = 0
        for shards, places in order.windows(ranks.rank, skip=int(self._shared[_START])):
            turns = (passed + np.arange(len(places))) // batch_size % workers
            passed += len(places)
            if mine := places[turns == worker].tolist():
                rows = Rows(self._split.read(self._split.shards[shard]) for shard in shards)
                yield from map(rows.__getitem__, mine)
                del rows  # Or two windows would be in memory while the next is read.


class StreamLoader:
    """Batches of a `TokenStream`.

    Not a DataLoader, which `Accelerator.prepare` would divide among the ranks a second time.
    """

    def __init__(self, stream: TokenStream, batch_size: int, options: dict[str, Any]) -> None:
        self._stream, self._batch_size = stream, batch_size
        self._loader = DataLoader(_InBatches(stream, batch_size), batch_size, **options)

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        rows = self._stream._order(self._stream._ranks()).rows_per_rank
        return rows // self._batch_size if self._loader.drop_last else -(-rows // self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        return self._stream._counted(self._loader, self._batch_size)


class _InBatches(IterableDataset[Row]):
    def __init__(self, stream: TokenStream, batch_size: int) -> None:
        self._stream, self._batch_size = stream, batch_size

    def __iter__(self) -> Iterator[Row]:
        return self._stream._read(self._stream._ranks(), self._batch_size)


def _report_remainder(order: Order) -> None:
    if left := order.remainder():
        _log.warning(
            "Epoch %d leaves out %d of %d rows, so that %d ranks get %d each. "
            "The next epoch leaves out others; `remainder` lists them.",
            *(order.epoch, len(left), sum(order.sizes), order.world_size, order.rows_per_rank),
        )
