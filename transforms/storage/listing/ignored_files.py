"""The files that a folder or a glob skips, such as a README, a checksum or another output."""

import re

from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import File
from tokenloom.transforms.storage.listing.patterns import Pattern
from tokenloom.transforms.storage.store import shown

_PRIVATE_FOLDER = "/.tokenloom/"
_TABLE_LOGS = {"/_delta_log/": "Delta", "/.hoodie/": "Hudi"}
_NOT_DATA = re.compile(
    r"""
      (readme|licen[cs]e|copying|notice|citation|changelog|(sha\d+|md5)sums)(\.(txt|rst|cff))?
    | dataset_infos?\.json | cache-[0-9a-f]{16}.*\.arrow | thumbs\.db | desktop\.ini
    | .*\.(md|py|pyc|ipynb|sh|ya?ml|toml|html|pdf|png|jpe?g|gif|svg)
    | .*\.(crc|dvc|md5|sha\d+|lock|tmp|bak|swp|crdownload|incomplete)
    | .*~ | ~\$.* | .*_\$folder\$
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def is_hidden(name: str, pattern: Pattern) -> bool:
    """Hadoop and Spark hide with "_", as in _SUCCESS, but "_day=1" is one of their partitions."""
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return hidden and not pattern.asks_for(name)


def is_not_data(name: str, pattern: Pattern) -> bool:
    return is_hidden(name, pattern) or _NOT_DATA.fullmatch(name) is not None


def without_ignored(
    found: list[File], pattern: Pattern, excluded: str | None
) -> tuple[list[File], list[str]]:
    """The files that may hold records, and the URLs of the rest."""
    prefix = pattern.prefix
    # Inputs that were named inside an output folder are the user's to ask for.
    outputs = {
        file.url.partition(_PRIVATE_FOLDER)[0] + "/"
        for file in found
        if _PRIVATE_FOLDER in file.url
    }
    outputs = {
        output for output in [*outputs, excluded] if output and not prefix.startswith(output)
    }
    kept, skipped = [], set()
    for file in found:
        if output := min(filter(file.url.startswith, outputs), default=None):
            skipped.add(output)
        elif ignored := _ignored_part(file.url[len(prefix) :], pattern):
            skipped.add(prefix + ignored)
        else:
            kept.append(file)
    _refuse_versioned_tables(skipped)
    return kept, sorted(skipped)


def _ignored_part(path: str, pattern: Pattern) -> str | None:
    """The hidden folder that the path leads through, or the path itself if it is no data."""
    *folders, name = path.split("/")
    for depth, folder in enumerate(folders, start=1):
        if is_hidden(folder, pattern):
            return "/".join([*folders[:depth], ""])
    return path if is_not_data(name, pattern) else None


def _refuse_versioned_tables(skipped: set[str]) -> None:
    for url in skipped:
        for log, kind in _TABLE_LOGS.items():
            if url.endswith(log):
                raise TokenloomError(
                    f"{shown(url.removesuffix(log))} is a {kind} table, whose files also "
                    "hold deleted and replaced rows. Export the table to Parquet first."
                )
