"""Files by URL, local or in any fsspec store. Local use imports no fsspec."""

from tokenloom.transforms.storage.files import Storage
from tokenloom.transforms.storage.store import File
from tokenloom.transforms.storage.stores.local import TEMPORARY_SUFFIX, naming_full_disk
from tokenloom.transforms.storage.urls import canonical_url, is_local, join, redact

__all__ = [
    "TEMPORARY_SUFFIX",
    "File",
    "Storage",
    "canonical_url",
    "is_local",
    "join",
    "naming_full_disk",
    "redact",
]
