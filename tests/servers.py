"""Real servers on loopback, started once for all tests. .ci/install-servers installs them."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.proxy import Proxy
from tokenloom.transforms.storage import Storage

TOOLS = Path(os.environ.get("TOKENLOOM_TEST_TOOLS", Path.home() / ".cache/tokenloom-test-tools"))
S3_KEY, S3_SECRET = "test-key", "test-secret-0123456789"


def tool(name):
    found = shutil.which(name, path=os.pathsep.join([str(TOOLS / "bin"), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not installed; run .ci/install-servers")


def python_of(environment):
    """The interpreter of "cloud", which adds Google's client libraries, or of "transformers-4"."""
    python = TOOLS / environment / "bin/python"
    return python if python.exists() else pytest.skip(f"run .ci/install-servers for {environment}")


def run_offline(*command, **environment):
    """Runs a command in a network of only loopback, since engines listen on all interfaces."""
    isolate = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("needs a network namespace, from unshare and iproute2")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **{k: str(v) for k, v in environment.items()}}
    line = [*isolate, *map(str, command)]
    return subprocess.run(line, env=environment, capture_output=True, text=True, timeout=600)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def serving(command, log, probe):
    """Runs a server, and waits until `probe` stops raising."""
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                probe()
                break
            except OSError:
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-3000:]}")
                time.sleep(0.2)
        yield
    finally:
        process.kill()
        process.wait()


def _s3_options(endpoint):
    return {"endpoint_url": endpoint, "key": S3_KEY, "secret": S3_SECRET}


def _s3_client(port):
    import s3fs

    return s3fs.S3FileSystem(**_s3_options(f"http://127.0.0.1:{port}"), use_listings_cache=False)


def _gcs_client(port):
    from gcsfs.core import GCSFileSystem

    endpoint = f"http://127.0.0.1:{port}"
    return GCSFileSystem("test", token="anon", endpoint_url=endpoint, use_listings_cache=False)


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    """SeaweedFS, which checks signatures."""
    folder = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command = [
        *(tool("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=2000", "-volume.minFreeSpace=0"),
        *("-master.electionTimeout=1s", "-master.raftHashicorp"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]

    def probe():
        socket.create_connection(("127.0.0.1", ports[0])).close()
        _s3_client(ports[0]).mkdirs("probe", exist_ok=True)
        _s3_client(ports[0]).pipe_file("probe/ready", b"ready")

    with serving(command, folder / "log", probe):
        yield ports[0]


@pytest.fixture(scope="session")
def gs_port(tmp_path_factory):
    """fake-gcs-server, which checks no credentials."""
    [port] = free_ports(1)
    endpoint = f"http://127.0.0.1:{port}"
    command = [
        *(tool("fake-gcs-server"), "-scheme=http", "-host=127.0.0.1", f"-port={port}"),
        *("-backend=memory", f"-external-url={endpoint}", "-log-level=error"),
    ]
    log = tmp_path_factory.mktemp("gs") / "log"
    with serving(command, log, lambda: urllib.request.urlopen(f"{endpoint}/storage/v1/b").close()):
        yield port


@dataclass
class Bucket:
    url: str
    # Through the proxy.
    options: dict
    proxy: Proxy
    # An fsspec filesystem that goes straight to the server, for setting up and for checking.
    client: object

    @property
    def protocol(self):
        return self.url.partition("://")[0]

    @property
    def storage(self):
        return Storage(self.options)

    def put(self, files):
        self.client.pipe({f"{self.url}/{name}": data for name, data in files.items()})

    def download(self, folder, target):
        self.client.get(f"{self.url}/{folder}/", f"{target}/", recursive=True)
        return target

    def names(self):
        return sorted(path.partition("/")[2] for path in self.client.find(self.url))


@pytest.fixture(params=["s3", "gs"])
def bucket(request):
    """A new, empty bucket on each kind of server."""
    protocol, name = request.param, f"bucket-{uuid.uuid4().hex[:8]}"
    port = request.getfixturevalue(f"{protocol}_port")
    client = _s3_client(port) if protocol == "s3" else _gcs_client(port)
    client.mkdir(name)
    with Proxy(port) as proxy:
        options = {
            "s3": _s3_options(proxy.url),
            "gs": {"endpoint_url": proxy.url, "token": "anon", "project": "test"},
        }
        yield Bucket(f"{protocol}://{name}", {protocol: options[protocol]}, proxy, client)
