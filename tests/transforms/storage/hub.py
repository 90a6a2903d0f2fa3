"""A stand-in for the Hub, with one dataset. It answers the requests of huggingface_hub."""

import hashlib
import json
import re
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from tests.proxy import Server
from tokenloom.transforms.storage import Storage

DATASET = "hf://datasets/acme/chats"
_REQUEST = re.compile(
    r"(?:/api)?/datasets/acme/chats"
    r"(?:/(resolve|revision|paths-info|tree)/(refs/convert/parquet|[^/]+)/?(.*))?"
)


def send_file(request, data, ranges=True):
    headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
    if ranges and (asked := request.headers["Range"]):
        first, last = map(int, asked.removeprefix("bytes=").split("-"))
        request.reply(206, data[first : last + 1], headers)
    else:
        request.reply(200, data, headers)


class Hub(Server):
    def __init__(self, files):
        super().__init__()
        self.options = {"hf": {"endpoint": self.url, "token": False}}
        self.commits, self.head = {}, None
        self.commit(files)

    @property
    def storage(self):
        """A new one, as each run has."""
        return Storage(self.options)

    def commit(self, changes):
        files = {**self.commits.get(self.head, {}), **changes}
        self.head = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.head] = files

    def answer(self, request):
        if not (asked := _REQUEST.fullmatch(unquote(urlsplit(request.path).path))):
            return request.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        action, revision, path = asked.groups("")
        commit = self.head if revision in ("", "main", "refs/convert/parquet") else revision
        if commit not in self.commits:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.commits[commit]
        if action == "resolve":
            return send_file(request, files[path])
        if action == "paths-info":
            body = request.body.decode()
            paths = (json.loads(body) if body.startswith("{") else parse_qs(body))["paths"]
            found = [entry for entry in _entries(files) if entry["path"] in paths]
        elif action == "tree":
            found = _below(_entries(files), path, "recursive=true" in request.path.lower())
            if not found:
                return request.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        else:
            found = {"id": "acme/chats", "sha": commit}
        return request.reply(200, json.dumps(found).encode(), {"Content-Type": "application/json"})


def _entries(files):
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    return [{"type": "directory", "path": path, "oid": "1" * 40} for path in sorted(folders)] + [
        {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        for path, data in files.items()
    ]


def _below(entries, folder, recursive):
    prefix = f"{folder}/" if folder else ""
    found = [entry for entry in entries if entry["path"].startswith(prefix)]
    return [entry for entry in found if recursive or "/" not in entry["path"][len(prefix) :]]
