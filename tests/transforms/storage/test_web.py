"""The Hub is a mock here, which answers the requests that huggingface_hub makes for a data set."""

import hashlib
import json
import traceback
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from tests.proxy import Server
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.storage.listing import list_inputs

REPOSITORY = "datasets/acme/chats"
SIGNATURE = "X-Signature=c2ln%2Bbm%3D"


def send_file(request, data, ranges=True):
    headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
    if ranges and (asked := request.headers["Range"]):
        first, last = map(int, asked.removeprefix("bytes=").split("-"))
        request.reply(206, data[first : last + 1], headers)
    else:
        request.reply(200, data, headers)


class Hub(Server):
    def __init__(self):
        super().__init__()
        self.files = {"README.md": b"#", "data/a.jsonl": b"Plum.", "data/b.jsonl": b"Fig."}

    def answer(self, request):
        path = unquote(urlsplit(request.path).path)
        api = path.removeprefix(f"/api/{REPOSITORY}")
        if path.startswith(f"/{REPOSITORY}/resolve/main/"):
            send_file(request, self.files[path.partition("/main/")[2]])
        elif api in ("", "/revision/main"):
            self._send(request, {"id": "acme/chats", "sha": "0" * 40})
        elif api == "/paths-info/main":
            body = request.body.decode()
            asked = json.loads(body) if body.startswith("{") else parse_qs(body)
            self._send(request, [each for each in self._tree() if each["path"] in asked["paths"]])
        elif api.startswith("/tree/main"):
            self._send_tree(request, api.removeprefix("/tree/main").strip("/"))
        else:
            request.reply(404, headers={"X-Error-Code": "RepoNotFound"})

    def _send_tree(self, request, folder):
        prefix = f"{folder}/" if folder else ""
        found = [each for each in self._tree() if each["path"].startswith(prefix)]
        if "recursive=true" not in request.path.lower():
            found = [each for each in found if "/" not in each["path"][len(prefix) :]]
        if found:
            self._send(request, found)
        else:
            request.reply(404, headers={"X-Error-Code": "EntryNotFound"})

    def _tree(self):
        return [{"type": "directory", "path": "data", "oid": "1" * 40}] + [
            {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for path, data in self.files.items()
        ]

    def _send(self, request, value):
        request.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Site(Server):
    content, ranges = b"Plum.", True

    def answer(self, request):
        # A signature covers the method, so a signed address refuses HEAD.
        if request.command == "GET" and request.path == f"/a.csv?{SIGNATURE}":
            send_file(request, self.content, self.ranges)
        else:
            request.reply(400 if "bad" in request.path else 403)


@pytest.fixture
def hub():
    with Hub() as server:
        server.storage = Storage({"hf": {"endpoint": server.url, "token": False}})
        yield server


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.mark.parametrize("rest", ["", "/data", "/data/*.jsonl", "/**/*.jsonl", "@main/data"])
def test_a_data_set_on_the_hub_is_listed_and_read(hub, rest):
    files = list_inputs([f"hf://{REPOSITORY}{rest}"], hub.storage).files
    assert [hub.storage.read_range(file, 1, 4) for file in files] == [b"lum", b"ig."]


def test_a_new_commit_to_a_file_fails_the_read_and_the_next_listing_sees_it(hub):
    old, _ = list_inputs([f"hf://{REPOSITORY}"], hub.storage).files
    hub.files["data/a.jsonl"] = b"Pear."
    with pytest.raises(TokenloomError, match="was changed"):
        hub.storage.read_range(old, 0, 5)
    new, _ = list_inputs([f"hf://{REPOSITORY}"], hub.storage).files
    assert hub.storage.stream(new).read() == b"Pear."


def test_a_missing_data_set_is_named(hub):
    with pytest.raises(TokenloomError, match=r"hf://datasets/acme/other.*HF_TOKEN"):
        list_inputs(["hf://datasets/acme/other"], hub.storage)


def test_the_hub_takes_no_output(hub):
    with pytest.raises(UsageError, match="input only"):
        hub.storage.write(f"hf://{REPOSITORY}/out", b"x")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_signed_address_is_read_until_its_content_changes(site, ranges):
    site.ranges = ranges
    [file] = list_inputs([f"{site.url}/a.csv?{SIGNATURE}"], Storage()).files
    assert Storage().read_range(file, 1, 4) == b"lum"
    site.content = b"Pear."
    with pytest.raises(TokenloomError, match=r"a.csv\?\*\*\* was changed"):
        Storage().read_range(file, 1, 4)


@pytest.mark.parametrize(("name", "cause"), [("expired", "may have expired"), ("bad", "400")])
def test_a_failure_shows_neither_signature_nor_password(site, name, cause):
    url = f"{site.url}/{name}.csv?{SIGNATURE}".replace("//", "//ada:hunter2@")
    with pytest.raises(TokenloomError, match=cause) as caught:
        list_inputs([url], Storage())
    text = "".join(traceback.format_exception(caught.value))
    assert "c2ln" not in text
    assert "hunter2" not in text
