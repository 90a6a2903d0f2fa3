"""Plain or signed web addresses."""

from typing import Any

from tokenloom.transforms.storage.retries import StorageError
from tokenloom.transforms.storage.store import File, shown
from tokenloom.transforms.storage.stores.remote import ReadOnlyStore, session_options


class WebStore(ReadOnlyStore):
    login = "If the address is signed, its signature may have expired."

    def _connect(self) -> Any:
        from fsspec.implementations.http import HTTPFileSystem

        headers = {"Accept-Encoding": "identity", **self._options.get("headers", {})}
        session = session_options() | self._options.get("client_kwargs", {})
        merged = {**self._options, "headers": headers, "client_kwargs": session}
        # Quoting a signed address again would break its signature.
        return HTTPFileSystem(**{"encoded": True, **merged})

    def _stat(self, url: str) -> File | None:
        file = super()._stat(url)
        if file is None or file.size is None:
            raise StorageError(f"The server does not say how large {shown(url)} is. Download it.")
        return file

    def _list(self, folder: str, start: str) -> list[File]:
        return []

    def _get_any_version(self, file: File, start: int, end: int) -> bytes:
        data = super()._get_any_version(file, start, end)
        # A server that knows no ranges sends everything.
        return data[start:end] if len(data) == file.size else data
