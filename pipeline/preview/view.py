"""What a preview found, for the terminal or as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from tokenloom.pipeline.preview.rows import PreviewRow
from tokenloom.pipeline.preview.tokens import Vocabulary
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.rejects import Reject


@dataclass(frozen=True, kw_only=True)
class View:
    task: Task
    tokenizer: str
    vocabulary: Vocabulary
    max_length: int | None
    rows: list[PreviewRow]
    from_output: bool = False
    # Each layout among the first records, as the field that plays each role.
    layouts: list[dict[str, str]] = field(default_factory=list)
    # "own", "built-in", or the file's name. None where no record needs one.
    template: str | None = None
    unused_fields: list[str] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What to say if there is no row.
    nothing_found: str = "None of the first records gives a row."

    def as_json(self) -> dict[str, Any]:
        plain = ("task", "tokenizer", "max_length", "layouts", "template", "unused_fields", "notes")
        return {name: getattr(self, name) for name in plain} | {
            "rows": [self._row(row) for row in self.rows],
            "rejects": msgspec.to_builtins(self.rejects),
        }

    def _row(self, row: PreviewRow) -> dict[str, Any]:
        tokens = {part.name: list(map(asdict, self.vocabulary.tokens(part))) for part in row.parts}
        place: dict[str, Any] = {"line": row.line}
        if self.from_output:
            records = [{"file": file, "line": line} for file, line in row.records]
            place = {"row": row.line, "split": row.split, "index": row.index, "records": records}
        images = [
            {
                "part": part.name,
                **{name: value for name, value in vars(it).items() if name != "data"},
            }
            for part in row.parts
            for it in part.images
        ]
        shown = {"file": row.file, **place, "label": row.label, "parts": tokens}
        return shown | {"images": images} if images else shown
