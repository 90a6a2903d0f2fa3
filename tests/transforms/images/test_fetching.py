"""Fetching, from a server on loopback. Names resolve only to loopback, and no socket of these tests
can connect anywhere else, whatever becomes of the guards."""

import contextlib
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.transforms.images.test_checks import load
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.images import fetching
from tokenloom.transforms.images.fetching import fetch, is_public
from tokenloom.transforms.images.files import ImageFiles
from tokenloom.transforms.storage import Storage

# The first stands for a public address in these tests.
OUTER, INNER = "127.0.0.1", "127.0.0.2"


class Handler(BaseHTTPRequestHandler):
    body = b"picture"

    def do_GET(self):
        self.server.asked.append(self.path)
        kind, _, rest = self.path[1:].partition("/")
        with contextlib.suppress(OSError):
            if kind == "drip":
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"\r\n" if rest == "body" else b"X: "))
                for _ in range(100):
                    self.wfile.write(b"x")
                    time.sleep(0.02)
                return
            self.send_response({"to": 302, "loop": 302, "gone": 404}.get(kind, 200))
            self.send_header("Location", rest if kind == "to" else "/loop")
            self.end_headers()
            self.wfile.write(b"x" * 5000 if kind == "large" else self.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer((OUTER, 0), Handler)
    server.asked, server.connected, port = [], [], server.server_port
    server.url = f"http://outer.test:{port}"
    server.hosts = {"outer.test": [OUTER], "inner.test": [INNER], "both.test": [OUTER, INNER]}
    connect = socket.socket.connect

    def resolve(host, port, **_):
        if host not in server.hosts:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [
            (socket.AF_INET, socket.SOCK_STREAM, 0, "", (it, port)) for it in server.hosts[host]
        ]

    def to_the_server_alone(sock, address):
        server.connected.append(address[0])
        assert address == (OUTER, port)
        connect(sock, address)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket.socket, "connect", to_the_server_alone)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def public(server, monkeypatch):
    monkeypatch.setattr(fetching, "is_public", lambda address: address == OUTER)
    return server


def failure(url, allows_private=False):
    with pytest.raises(Rejected) as raised:
        fetch(url, allows_private)
    return raised.value.detail


def test_which_addresses_are_public():
    """A function of text: nothing is connected to."""
    private = ["10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0"]
    private += ["127.8.0.1", "224.0.0.1", "::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1"]
    private += ["::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a9fe:101", "2002:a00:1::"]
    assert list(filter(is_public, private)) == []
    assert all(map(is_public, ["11.0.0.1", "2600::1", "64:ff9b::b00:1"]))


def test_a_private_address_needs_the_flag_that_the_reject_names(server):
    assert "--allow-private-addresses" in failure(f"{server.url}/a.png")
    assert server.connected == []
    assert fetch(f"{server.url}/a b.png?sig=%2F", allows_private=True) == b"picture"
    assert server.asked == ["/a%20b.png?sig=%2F"]


def test_no_redirect_and_no_second_address_leads_to_a_private_one(public):
    assert fetch(f"{public.url}/to//a.png", False) == b"picture"
    assert "private" in failure(f"{public.url}/to/{public.url.replace('outer', 'inner')}/a.png")
    assert "private" in failure(public.url.replace("outer", "both"))
    assert "no http" in failure(f"{public.url}/to/file:///none.png")
    assert set(public.connected) == {OUTER}


def test_the_address_that_was_checked_is_the_one_that_is_used(public, monkeypatch):
    def then_private(address):
        public.hosts["outer.test"] = [INNER]
        return address == OUTER

    monkeypatch.setattr(fetching, "is_public", then_private)
    assert fetch(f"{public.url}/a.png", False) == b"picture"


@pytest.mark.slow
def test_each_limit_and_failure_has_its_cause(public, monkeypatch):
    monkeypatch.setattr(fetching, "MOST_BYTES", 1000)
    assert "larger than the limit" in failure(f"{public.url}/large")
    assert "redirects more than 5" in failure(f"{public.url}/loop")
    gone = failure(f"{public.url}/gone/a.png?token=hunter2")
    assert ("404" in gone, "hunter2" in gone) == (True, False)
    assert "not known" in failure("http://none.test/a.png")
    monkeypatch.setattr(fetching, "MOST_SECONDS", 0.2)
    for part in ("headers", "body"):
        assert "more than 0.2 seconds" in failure(f"{public.url}/drip/{part}")


def test_nothing_is_fetched_unasked_and_nothing_twice_in_a_run(public, tmp_path):
    reason, detail = load(ImageFiles(Storage(), str(tmp_path)), f"{public.url}/a.png").fault
    assert (reason, "--fetch-images" in detail, public.connected) == (
        Reason.IMAGE_MISSING,
        True,
        [],
    )
    source = ImageFiles(Storage(), str(tmp_path), fetches=True, downloads=str(tmp_path))
    for _ in range(2):
        assert load(source, f"{public.url}/a.png").data == b"picture"
        assert "404" in load(source, f"{public.url}/gone").fault[1]
    assert public.asked == ["/a.png", "/gone"]
