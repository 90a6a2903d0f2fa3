"""What a remote worker does before its first step: check its versions, and fetch the Hub token."""

import functools
import hashlib
import os
import platform
import uuid
from dataclasses import dataclass
from typing import Any

from tokenloom.pipeline.runners.remote.wheel import (
    installed_version,
    package_files,
    worker_requirements,
)
from tokenloom.transforms.core.errors import TokenloomError

# These move bytes or serve the driver, so another version cannot change a row.
_MAY_DIFFER = {"aiohttp", "fsspec", "gcsfs", "huggingface-hub", "requests", "s3fs", "tenacity"}
_MAY_DIFFER |= {"packaging", "pyyaml", "sentencepiece"}
_THIS_PROCESS = uuid.uuid4().hex


@dataclass(frozen=True)
class WorkerSetup:
    """Prepares a remote worker, and checks its versions against the driver's.

    It travels inside each step and runs when unpickled, which every engine and worker does.
    """

    versions: tuple[tuple[str, str], ...]
    hub_token_secret: str | None
    driver: str = _THIS_PROCESS

    @classmethod
    def of_this_driver(cls, hub_token_secret: str | None) -> "WorkerSetup":
        libraries = sorted(worker_requirements().keys() - _MAY_DIFFER)
        names = ("Python", "tokenloom", "apache-beam", *libraries)
        versions = tuple((name, version) for name in names if (version := _version_of(name)))
        return cls(versions, hub_token_secret)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self.driver != _THIS_PROCESS:
            _set_up(self)


@functools.cache
def _set_up(setup: WorkerSetup) -> None:
    # A missing library changes no row: a step that needs it fails and says so.
    differences = [
        f"{name} {found} where the driver has {expected}"
        for name, expected in setup.versions
        if (found := _version_of(name)) not in (expected, None)
    ]
    if differences:
        raise TokenloomError(
            f"A worker has {', and '.join(differences)}, so their rows could differ. Build the "
            "workers' image from the driver's source, and install the driver with "
            "pip install --constraint launch/requirements.txt"
        )
    if setup.hub_token_secret:
        os.environ["HF_TOKEN"] = read_secret(setup.hub_token_secret)


def _version_of(name: str) -> str | None:
    if name == "Python":
        return platform.python_version().rpartition(".")[0]
    if name == "tokenloom":
        # By its source, since the version number stays the same between releases.
        sources = (data for path, data in sorted(package_files().items()) if path.endswith(".py"))
        return hashlib.sha256(b"".join(sources)).hexdigest()[:12]
    return installed_version(name)


def read_secret(name: str) -> str:
    """From Google's Secret Manager, as this machine's service account."""
    try:
        from google.cloud import secretmanager  # type: ignore[import-untyped]

        answer = secretmanager.SecretManagerServiceClient().access_secret_version(name=name)
    except Exception as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise TokenloomError(
            f"Cannot read the secret {name}: {cause}. It takes apache-beam[gcp], and a service "
            "account with the role roles/secretmanager.secretAccessor."
        ) from None
    return str(answer.payload.data.decode().strip())
