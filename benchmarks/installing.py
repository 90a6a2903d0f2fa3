"""Installs, once, what the benchmark needs outside tokenloom's own environment."""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path

from benchmarks.corpus import CACHE, MISTRAL


def python_with_tokenizers_1() -> Path:
    """transformers refuses `tokenizers` 1.0, so it has an environment to itself."""
    folder = CACHE / "tokenizers-1"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder, clear=True, with_pip=True)
        same = [f"{name}=={version(name)}" for name in ("datasets", "pyarrow", "numpy")]
        _pip(python, "tokenizers==1.0.*", *same)
        (folder / "ready").touch()
    return python


def install_mistral_tokenizer() -> None:
    """From Mistral's own package, which needs no account. Installed, it changes transformers."""
    folder = Path(MISTRAL)
    if (config := folder / "tokenizer_config.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as package:
        _pip(Path(sys.executable), "--no-deps", "--target", package, "mistral-common>=1.13,<2")
        (model,) = Path(package).glob("mistral_common/data/*.model.v3")
        shutil.copy(model, folder / "tokenizer.model")
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_bos_token": False}
    config.write_text(json.dumps(settings))


def _pip(python: Path, *arguments: str) -> None:
    subprocess.run(
        [python, "-m", "pip", "install", "-q", *arguments], check=True, stdout=sys.stderr
    )
