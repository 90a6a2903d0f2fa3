"""Stores that only serve input: the Hugging Face Hub, and plain or signed web addresses."""

from typing import Any, NoReturn

from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage.retries import StorageError
from tokenloom.transforms.storage.store import File, shown
from tokenloom.transforms.storage.stores.remote import RemoteStore


class _ReadOnlyStore(RemoteStore):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            f"{self._protocol}:// is for input only. Write to a folder, gs:// or s3://, "
            "and upload the result from there."
        )

    _put = _put_if_missing = _copy = _delete = _refuse


class HubStore(_ReadOnlyStore):
    login = "Check the name. If it is private or gated, set HF_TOKEN or run `hf auth login`."

    def _is_refusal(self, error: Exception) -> bool:
        # The Hub answers alike for a repository that is missing and one that is private.
        hidden = type(error.__cause__).__name__ == "RepositoryNotFoundError"
        return hidden or super()._is_refusal(error)

    def _stat(self, url: str) -> File | None:
        if not self._filesystem.resolve_path(url).path:
            return None
        # Without expand_info, a fresh answer leaves out the blob's id.
        info = self._filesystem.info(url, refresh=True, expand_info=True)
        return File(url, info["size"], self._identity(info)) if info["type"] == "file" else None

    def _identity(self, info: dict[str, Any]) -> str | None:
        return info.get("blob_id")

    def _get_any_version(self, file: File, start: int, end: int) -> bytes:
        with self._filesystem.open(file.url, size=file.size, cache_type="none") as opened:
            opened.seek(start)
            return bytes(opened.read(end - start))


class WebStore(_ReadOnlyStore):
    login = "If the address is signed, its signature may have expired."

    def _connect(self) -> Any:
        from fsspec.implementations.http import HTTPFileSystem

        headers = {"Accept-Encoding": "identity", **self._options.get("headers", {})}
        # Quoting a signed address again would break its signature.
        return HTTPFileSystem(**{"encoded": True, **self._options, "headers": headers})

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
