"""Random access to an output."""

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, SupportsIndex

from torch.utils.data import Dataset

from tokenloom.torch._rows import Row, Rows
from tokenloom.torch._split import Folder, OutputSplit, StorageOptions
from tokenloom.transforms.storage import redact

if TYPE_CHECKING:
    import datasets


class TokenDataset(Dataset[Row]):
    """The rows of one split, memory-mapped. Lists of ids come as int64 tensors.

    Local Arrow shards are mapped where they are. Any others are decoded into `cache_dir` when they
    are first opened, so a shuffled read costs the same in every format and never waits for a store.
    """

    def __init__(
        self,
        output: Folder,
        split: str = "train",
        *,
        cache_dir: Folder | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        opened = self._split = OutputSplit.open(output, split, storage_options)
        self._length = opened.rows
        self._files = opened.local_files(cache_dir)
        self._rows: Rows | None = self._map()

    @property
    def folder(self) -> str:
        """Where the rows are from: the version that LATEST named when this was opened."""
        return self._split.output.folder

    def to_datasets(self) -> "datasets.Dataset":
        """The same mapped files, for trainers that take only a `datasets.Dataset`."""
        import datasets

        return datasets.concatenate_datasets([datasets.Dataset.from_file(f) for f in self._files])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> Row:
        place = operator.index(index)
        if not -self._length <= place < self._length:
            raise IndexError(f"There is no row {place} among {self._length:,}.")
        if self._rows is None:
            self._rows = self._map()
        return self._rows[place % self._length]

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(self._length))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_rows": None}

    def __repr__(self) -> str:
        return f"<TokenDataset: {self._length:,} rows of {redact(self.folder)}>"

    def _map(self) -> Rows:
        return Rows(map(self._split.map, self._split.shards, self._files))
