"""What a run gives back."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Result:
    # The folder that holds the manifest; after `refresh`, that of the version.
    output: str
    # The contents of manifest.json and stats.json.
    manifest: dict[str, Any]
    stats: dict[str, Any]
    # False where the earlier output was up to date, and stays.
    changed: bool
    units: int
    units_reused: int
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    seconds: float
    # Nothing was written, and `stats` are those of a sample.
    dry_run: bool = False

    def __repr__(self) -> str:
        if self.dry_run:
            return f"<tokenloom.Result: a dry run for {self.output}>"
        return f"<tokenloom.Result: {self.stats['rows_written']:,} rows in {self.output}>"
