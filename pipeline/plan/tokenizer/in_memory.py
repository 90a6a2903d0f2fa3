"""A loaded tokenizer or a template's text as an option. Each is saved, and read as a file is."""

import re
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.encoders.staged import cache_folder
from tokenloom.transforms.storage import Storage


def with_saved_tokenizer(options: dict[str, Any]) -> dict[str, Any]:
    """The options with a path in place of each. The same content gets the same path."""
    tokenizer, template = options.get("tokenizer"), options.get("chat_template")
    if hasattr(tokenizer, "save_pretrained") or hasattr(tokenizer, "to_str"):
        name = getattr(tokenizer, "name_or_path", "").rstrip("/").rpartition("/")[2]
        options = options | {"tokenizer": _saved(_files_of(tokenizer), name or "tokenizer")}
    if isinstance(template, str) and ("{{" in template or "{%" in template):
        folder = _saved({"template.jinja": template.encode(errors="replace")}, "template")
        options = options | {"chat_template": f"{folder}/template.jinja"}
    return options


def _files_of(tokenizer: Any) -> dict[str, bytes]:
    """The files that a loaded tokenizer saves.

    `tokenizer` is one of transformers, a processor, or a `tokenizers.Tokenizer`.
    """
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        backend = Path(folder, "tokenizer.json")
        try:
            if hasattr(tokenizer, "save_pretrained"):
                tokenizer.save_pretrained(folder)
            else:
                tokenizer.save(str(backend))
        except Exception as error:  # A custom part can refuse to be saved in any way.
            raise UsageError(f"The tokenizer cannot be saved for the workers: {error}") from None
        if backend.exists():
            # These two are left over from its last call, and would make it seem to have changed.
            unset = {"truncation": None, "padding": None}
            backend.write_bytes(
                msgspec.json.encode(msgspec.json.decode(backend.read_bytes()) | unset)
            )
        paths = filter(Path.is_file, Path(folder).rglob("*"))
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _saved(files: dict[str, bytes], name: str) -> str:
    label = re.sub(r"[^\w.-]", "_", name)
    folder = cache_folder("loaded") / f"{label}-{fingerprint(files)[:16]}"
    for path, content in files.items():
        Storage().write(str(folder / path), content)
    return str(folder)
