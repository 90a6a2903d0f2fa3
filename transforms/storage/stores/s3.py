"""Amazon S3 and servers that speak its protocol, through s3fs."""

from collections.abc import Iterator, Sequence
from typing import Any

from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage.retries import status_of
from tokenloom.transforms.storage.store import File, changed
from tokenloom.transforms.storage.stores.remote import BucketStore, bucket_and_key, missing_bucket
from tokenloom.transforms.storage.urls import join

_RANGE_NOT_SATISFIABLE = 416
# How the names of S3 Express's buckets and access points end. They list only whole folders.
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")


class S3Store(BucketStore):
    login = (
        "Check AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the recipe's "
        "storage options; a public bucket takes anon: true."
    )

    def _connect(self) -> Any:
        try:
            import s3fs
        except ImportError:
            raise UsageError(
                "s3:// needs the package s3fs. Install it with: pip install s3fs"
            ) from None
        return s3fs.S3FileSystem(**{**self._options, "use_listings_cache": False})

    def _stat(self, url: str) -> File | None:
        key = bucket_and_key(url)[1]
        if not key:
            return None
        head = self._call("head_object", url, Key=key)
        return File(url, head["ContentLength"], _tag(head))

    def _each_file(self, folder: str, start: str) -> Iterator[File]:
        prefix = bucket_and_key(join(folder, ""))[1]
        return (
            File(join(folder, item["Key"][len(prefix) :]), item["Size"], _tag(item))
            for item in self._objects(folder, prefix, start)
            if not item["Key"].endswith("/")
        )

    def _objects(self, folder: str, prefix: str, start: str) -> Iterator[dict[str, Any]]:
        """The objects whose keys begin with `prefix`, which is a folder's, and then `start`."""
        if not (start and bucket_and_key(folder)[0].endswith(_DIRECTORY_BUCKETS)):
            for page in self._pages(folder, Prefix=prefix + start):
                yield from page.get("Contents", [])
            return
        for page in self._pages(folder, Prefix=prefix, Delimiter="/"):
            yield from (
                it for it in page.get("Contents", []) if it["Key"].startswith(prefix + start)
            )
            for subfolder in page.get("CommonPrefixes", []):
                if subfolder["Prefix"].startswith(prefix + start):
                    yield from self._objects(folder, subfolder["Prefix"], "")

    def _pages(self, folder: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            page = self._request(
                "list", folder, lambda: self._call("list_objects_v2", folder, **query)
            )
            yield page
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _get(self, url: str) -> bytes:
        return self._body(self._call("get_object", url, Key=bucket_and_key(url)[1]))

    def _get_range(self, file: File, start: int, end: int) -> bytes:
        key = bucket_and_key(file.url)[1]
        try:
            answer = self._call("get_object", file.url, Key=key, Range=f"bytes={start}-{end - 1}")
        except OSError as error:
            if status_of(error) == _RANGE_NOT_SATISFIABLE:
                raise changed(file) from None
            raise
        data = self._body(answer)
        if file.identity not in (None, _tag(answer)):
            raise changed(file)
        return data

    def _delete(self, urls: Sequence[str]) -> None:
        keys = [{"Key": bucket_and_key(url)[1]} for url in urls]
        answer = self._call("delete_objects", urls[0], Delete={"Objects": keys, "Quiet": True})
        # A batch succeeds as a whole even where some of its keys fail.
        for failure in answer.get("Errors", []):
            if failure["Code"] == "AccessDenied":
                raise PermissionError
            if failure["Code"] != "NoSuchKey":
                raise ConnectionError(f"{failure['Key']}: {failure['Code']}")

    def _is_refusal(self, error: Exception) -> bool:
        return super()._is_refusal(error) or type(error).__name__ == "NoCredentialsError"

    def _call(self, method: str, url: str, **parameters: Any) -> Any:
        filesystem = self._filesystem
        try:
            return filesystem.call_s3(
                method, Bucket=bucket_and_key(url)[0], **filesystem.req_kw, **parameters
            )
        except FileNotFoundError as error:
            if "NoSuchBucket" in str(error.__cause__):
                raise missing_bucket(url) from None
            raise

    def _body(self, answer: dict[str, Any]) -> bytes:
        from fsspec.asyn import sync

        async def read() -> bytes:
            try:
                return bytes(await answer["Body"].read())
            finally:
                answer["Body"].close()

        return bytes(sync(self._filesystem.loop, read))


def _tag(item: dict[str, Any]) -> str | None:
    return item.get("ETag", "").strip('"') or None
