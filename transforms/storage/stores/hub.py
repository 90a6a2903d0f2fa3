"""The Hugging Face Hub. A run reads each repository at one commit, so no file changes under it."""

from dataclasses import replace
from typing import Any

from tokenloom.transforms.storage.store import File
from tokenloom.transforms.storage.stores.remote import ReadOnlyStore
from tokenloom.transforms.storage.urls import join


class HubStore(ReadOnlyStore):
    """Reads datasets on the Hub.

    A file's URL stays as it was given, so an unchanged file is the same at a later commit.
    """

    login = "Check the name. If it is private or gated, set HF_TOKEN or run `hf auth login`."

    def __init__(self, url: str, options: dict[str, Any], commits: dict[str, str]) -> None:
        super().__init__(url, options)
        self._commits = commits

    def _is_refusal(self, error: Exception) -> bool:
        # The Hub answers alike for a repository that is missing and one that is private.
        hidden = type(error.__cause__).__name__ == "RepositoryNotFoundError"
        return hidden or super()._is_refusal(error)

    def _identity(self, info: dict[str, Any]) -> str | None:
        return info.get("blob_id")

    def _commit(self, url: str) -> str | None:
        """What the URL's branch or tag pointed to when it was first asked. A bucket has none."""
        from huggingface_hub import HfApi

        if url.startswith("hf://buckets/"):
            return None
        place = self._filesystem.resolve_path(url)
        name = f"{place.repo_type}/{place.repo_id}@{place.revision}"
        if name not in self._commits:
            api = HfApi(self._filesystem.endpoint, self._filesystem.token)
            info = api.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision)
            self._commits.setdefault(name, str(info.sha))
        return self._commits[name]

    def _at(self, url: str, commit: str | None) -> str:
        if commit is None:
            return url
        place = self._filesystem.resolve_path(url)
        kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
        return join(f"hf://{kind}{place.repo_id}@{commit}", place.path).rstrip("/")

    def _stat(self, url: str) -> File | None:
        if not self._filesystem.resolve_path(url).path:
            return None
        commit = self._commit(url)
        # Without expand_info, a fresh answer leaves out the blob's id.
        info = self._filesystem.info(self._at(url, commit), refresh=True, expand_info=True)
        is_file = info["type"] == "file"
        return File(url, info["size"], self._identity(info), commit) if is_file else None

    def _list(self, folder: str, start: str) -> list[File]:
        commit = self._commit(folder)
        pinned = self._at(folder, commit)
        return [
            replace(file, url=folder.rstrip("/") + file.url[len(pinned) :], commit=commit)
            for file in super()._list(pinned, start)
        ]

    def _get(self, url: str) -> bytes:
        return super()._get(self._at(url, self._commit(url)))

    def _get_range(self, file: File, start: int, end: int) -> bytes:
        read = self._get_any_version if file.commit else super()._get_range
        return read(file, start, end)

    def _get_any_version(self, file: File, start: int, end: int) -> bytes:
        url = self._at(file.url, file.commit)
        with self._filesystem.open(url, size=file.size, cache_type="none") as opened:
            opened.seek(start)
            return bytes(opened.read(end - start))
