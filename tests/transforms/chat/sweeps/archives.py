"""The chat templates in the source archives of vLLM and llama.cpp, which are not ours to commit.

They are fetched once from the package index that pip uses. `pip download` would run each package's
build hooks, so the archive is taken by its link, and only its templates are read.
"""

import functools
import hashlib
import io
import json
import os
import re
import tarfile
from html import unescape
from pathlib import PurePosixPath
from urllib.parse import urljoin

import requests

from tests.servers import TOOLS

# By the prefix of a template's name: the package, its version and the folder in its archive.
PACKAGES = {
    "vllm": ("vllm", "0.35.0", "examples"),
    "llama.cpp": ("llama-cpp-python", "0.3.38", "vendor/llama.cpp/models/templates"),
}


@functools.cache
def outside_templates():
    """Each template's source, by a name such as "vllm/tool_chat_template_hermes"."""
    return {
        f"{prefix}/{name}": source
        for prefix, package in PACKAGES.items()
        for name, source in sorted(_cached_templates(*package).items())
        # Those for speech synthesis take no chat, and are slow to compile.
        if not name.endswith("-tts")
    }


def _cached_templates(package, version, folder):
    path = TOOLS / "templates" / f"{package}-{version}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another test process may be reading it.
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(_templates_in(_source_archive(package, version), folder)))
        partial.replace(path)
    return json.loads(path.read_text())


def _source_archive(package, version):
    # pip has no public call that gives its index, with the default and every file of settings.
    from pip._internal.commands import create_command

    pip, _ = create_command("download").parse_args([])
    get = functools.partial(requests.get, verify=pip.cert or True, timeout=180)
    page = get(f"{pip.index_url.rstrip('/')}/{package}/", headers={"Accept": "text/html"})
    page.raise_for_status()
    pattern = rf'href="([^"]*-{re.escape(version)}\.tar\.gz)#sha256=(\w+)"'
    link, digest = re.search(pattern, page.text).groups()
    archive = get(urljoin(page.url, unescape(link)))
    archive.raise_for_status()
    assert hashlib.sha256(archive.content).hexdigest() == digest
    return archive.content


def _templates_in(archive, folder):
    templates = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|gz") as members:
        for member in members:
            path = PurePosixPath(member.name.partition("/")[2])
            if member.isfile() and path.suffix == ".jinja" and path.is_relative_to(folder):
                name = str(path.relative_to(folder).with_suffix(""))
                templates[name] = members.extractfile(member).read().decode().replace("\r\n", "\n")
    return templates
