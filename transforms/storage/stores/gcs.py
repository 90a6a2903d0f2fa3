"""Google Cloud Storage, through gcsfs."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from tokenloom.transforms.storage.retries import status_of
from tokenloom.transforms.storage.store import File, changed
from tokenloom.transforms.storage.stores.remote import (
    BucketStore,
    bucket_and_key,
    missing_bucket,
    session_options,
)
from tokenloom.transforms.storage.urls import join

_RANGE_NOT_SATISFIABLE = 416
_DELETES_AT_ONCE = 32

# gcsfs logs a traceback for an error that it then raises, and that we report in one line.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)


class GcsStore(BucketStore):
    login = (
        "Run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS or "
        "the recipe's storage options."
    )

    def _connect(self) -> Any:
        # The subclass that gcsfs exports asks Google's control API about every bucket, which
        # takes a further permission and which no emulator serves.
        from gcsfs.core import GCSFileSystem

        # Part of a gzip-encoded object cannot be unpacked by itself, so nothing is unpacked here.
        session = {"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}}
        session |= session_options() | self._options.get("session_kwargs", {})
        fixed = {"use_listings_cache": False, "session_kwargs": session}
        # Older versions pass None with each request, which overrides the session's timeout.
        return GCSFileSystem(**{"requests_timeout": session["timeout"], **self._options, **fixed})

    def _request_json(self, path: str, *names: str, **parameters: Any) -> Any:
        return self._filesystem.call("GET", path, *names, json_out=True, **parameters)

    def _stat(self, url: str) -> File | None:
        bucket, key = bucket_and_key(url)
        return _file(url, self._request_json("b/{}/o/{}", bucket, key)) if key else None

    def _each_file(self, folder: str, start: str) -> Iterator[File]:
        bucket, prefix = bucket_and_key(join(folder, ""))
        query = {"prefix": prefix + start, "maxResults": 1000}
        query["fields"] = "nextPageToken,items(name,size,generation)"

        def next_page() -> Any:
            try:
                return self._request_json("b/{}/o", bucket, **query)
            except FileNotFoundError:
                raise missing_bucket(folder) from None

        while True:
            page = self._request("list", folder, next_page)
            for item in page.get("items", []):
                if not item["name"].endswith("/"):
                    yield _file(join(folder, item["name"][len(prefix) :]), item)
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _get(self, url: str) -> bytes:
        return bytes(self._filesystem.call("GET", self._filesystem.url(url))[1])

    def _get_range(self, file: File, start: int, end: int) -> bytes:
        # Accepting gzip gets the bytes as they are stored. Otherwise the server would unpack an
        # object that was uploaded with `gsutil cp -Z`, and ignore the range.
        asked = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "gzip"}
        filesystem = self._filesystem
        try:
            headers, data = filesystem.call("GET", filesystem.url(file.url), headers=asked)
        except Exception as error:
            if status_of(error) == _RANGE_NOT_SATISFIABLE:
                raise changed(file) from None
            raise
        generation = headers.get("X-Goog-Generation") or self.stat(file.url).identity
        if file.identity not in (None, generation):
            raise changed(file)
        return bytes(data)

    def _delete(self, urls: Sequence[str]) -> None:
        # gcsfs's own batch delete takes a name with brackets for a glob.
        import asyncio

        from fsspec.asyn import sync

        slots = asyncio.Semaphore(_DELETES_AT_ONCE)

        async def delete(url: str) -> None:
            async with slots:
                with contextlib.suppress(FileNotFoundError):
                    await self._filesystem._rm_file(url)

        async def delete_all() -> None:
            for outcome in await asyncio.gather(*map(delete, urls), return_exceptions=True):
                if outcome is not None:
                    raise outcome

        sync(self._filesystem.loop, delete_all)

    def _is_refusal(self, error: Exception) -> bool:
        # gcsfs reports status 403 as a plain OSError.
        return super()._is_refusal(error) or str(error).startswith("Forbidden")


def _file(url: str, item: dict[str, Any]) -> File:
    return File(url, int(item.get("size", 0)), str(item["generation"]))
