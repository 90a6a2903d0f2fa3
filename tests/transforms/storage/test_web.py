"""The Hub and plain web addresses, against stand-ins on loopback."""

import os
import subprocess
import sys
import traceback

import pytest

from tests.proxy import Server
from tests.transforms.storage.hub import DATASET, Hub, send_file
from tokenloom.transforms.core.errors import TokenloomError, UsageError
from tokenloom.transforms.storage import Storage, retries
from tokenloom.transforms.storage.listing import list_inputs
from tokenloom.transforms.storage.stores import remote

SIGNATURE = "X-Signature=c2ln%2Bbm%3D"
FILES = {"README.md": b"#", "data/a.jsonl": b"Plum.", "data/b.jsonl": b"Fig."}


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
    with Hub(FILES) as server:
        yield server


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.mark.parametrize(
    "rest",
    ["", "/data", "/data/*.jsonl", "/**/*.jsonl", "@main/data", "@refs/convert/parquet/data"],
)
def test_a_data_set_on_the_hub_is_listed_and_read(hub, rest):
    files = list_inputs([DATASET + rest], hub.storage).files
    assert [hub.storage.read_range(file, 1, 4) for file in files] == [b"lum", b"ig."]


def test_a_run_stays_at_one_commit_and_the_next_sees_what_changed(hub):
    run = hub.storage
    a, b = list_inputs([DATASET], run).files
    hub.commit({"data/a.jsonl": b"Pear."})
    assert list_inputs([f"{DATASET}/data/a.jsonl"], run).files == [a]
    assert run.read(a.url) == hub.storage.read_range(a, 0, 5) == b"Plum."

    new_a, new_b = list_inputs([DATASET], hub.storage).files
    assert hub.storage.stream(new_a).read() == b"Pear."
    assert (new_b.url, new_b.identity) == (b.url, b.identity)
    assert new_a.identity != a.identity


def test_a_range_from_the_hub_costs_one_request(hub):
    a, b = list_inputs([DATASET], hub.storage).files
    hub.requests.clear()
    assert [hub.storage.read_range(it, 1, 2) for it in (a, b, a)] == [b"l", b"i", b"l"]
    assert ["/resolve/" in path for _, path in hub.requests] == [True] * 3


def test_a_missing_data_set_is_named(hub):
    with pytest.raises(TokenloomError, match=r"hf://datasets/acme/other.*HF_TOKEN"):
        list_inputs(["hf://datasets/acme/other"], hub.storage)


def test_the_hub_takes_no_output(hub):
    with pytest.raises(UsageError, match="input only"):
        hub.storage.write(f"{DATASET}/out", b"x")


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


class Answering(Server):
    def answer(self, request):
        request.reply(200, b"Plum.")


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http", "gs"])
def test_the_proxy_variables_are_obeyed(protocol):
    script = """
import sys
from tokenloom.transforms.storage import Storage
print(Storage({"gs": {"token": "anon", "endpoint_url": sys.argv[1]}}).read(sys.argv[2]))
"""
    with Answering() as proxy, Answering() as origin:
        url = f"{origin.url}/a" if protocol == "http" else "gs://bucket/a"
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        command = [sys.executable, "-c", script, origin.url, url]
        output = subprocess.check_output(command, env={**environment, "HTTP_PROXY": proxy.url})
    assert (output, origin.requests) == (b"b'Plum.'\n", [])
    assert proxy.requests[0][1].startswith(origin.url)


class SilentAtFirst(Server):
    def answer(self, request):
        # The connection stays open, with no answer.
        if len(self.requests) > 1:
            request.reply(200, b"Plum.")


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http", "gs"])
def test_a_request_that_gets_no_answer_is_made_again(monkeypatch, protocol):
    monkeypatch.setattr(remote, "_SILENCE", 0.3)
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    with SilentAtFirst() as server:
        storage = Storage({"gs": {"token": "anon", "endpoint_url": server.url}})
        assert storage.read(f"{server.url}/a" if protocol == "http" else "gs://b/a") == b"Plum."
