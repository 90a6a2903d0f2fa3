"""Packs the running tokenloom for workers, however it was installed.

Beam's --setup_file needs a source tree, which an installed wheel does not have.
"""

import base64
import contextlib
import csv
import hashlib
import importlib.metadata
import importlib.util
import io
import os
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

# The extras that workers need, and the requirements that they do not.
_WORKER_EXTRAS = ("images", "near-dedup", "s3")
_DRIVER_ONLY = ("apache-beam", "num2words", "rich", "torch", "torchvision", "transformers")
# An editable install maps these from other folders.
_SUBPACKAGES = ("launch", "pipeline", "transforms")
_WHEEL = "Wheel-Version: 1.0\nGenerator: tokenloom\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: str, with_requirements: bool) -> str:
    version = installed_version("tokenloom") or "0"
    metadata = ["Metadata-Version: 2.1", "Name: tokenloom", f"Version: {version}"]
    if with_requirements:
        metadata += [f"Requires-Dist: {it}" for it in worker_requirements().values()]

    info = f"tokenloom-{version}.dist-info"
    files = package_files()
    files[f"{info}/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    path = os.path.join(folder, f"tokenloom-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path


def worker_requirements() -> dict[str, Requirement]:
    """What setup.py asks for and workers use, by name, pinned where the driver has it.

    A marker of the platform stays, for the worker to evaluate: the driver's may be another.
    """
    found = {}
    for each in importlib.metadata.distributions(name="tokenloom"):
        for it in map(Requirement, each.requires or []):
            name, version = canonicalize_name(it.name), installed_version(it.name)
            if it.marker and "extra" in str(it.marker):
                if not (version and any(it.marker.evaluate({"extra": e}) for e in _WORKER_EXTRAS)):
                    continue
                it.marker = None
            if version:
                it.specifier = SpecifierSet(f"=={version}")
            found[str(name)] = it
    return {name: found[name] for name in sorted(found) if name not in _DRIVER_ONLY}


def package_files() -> dict[str, bytes]:
    """By their paths in a wheel."""
    files = {}
    for package in ("tokenloom", *(f"tokenloom.{name}" for name in _SUBPACKAGES)):
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                if path.relative_to(root).as_posix() not in _SUBPACKAGES:
                    inside = Path(*package.split("."), path.relative_to(root))
                    files[inside.as_posix()] = path.read_bytes()
    return files


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def installed_version(name: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(name)
    return None
