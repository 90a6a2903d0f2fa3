"""Runs tokenloom on Prism across hosts, and compares each output with a local run's."""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from gcsfs.core import GCSFileSystem

import tokenloom
from tests.corpus import OPTIONS, input_files, outcome, write_files
from tests.launch.cluster.hosts import HUB, Host, build_image
from tests.models import GPT2
from tests.pipeline.running import current
from tests.servers import serving, tool

ENDPOINT = f"http://{HUB}:4443"
BUCKET = {"endpoint_url": ENDPOINT, "token": "anon", "project": "test"}
SHOUT = """
def shout(record):
    return None if "fig fig" in record["prompt"] else record | {"prompt": record["prompt"].upper()}
"""


class Cluster:
    def __init__(self, folder, tokenizer, options):
        self.folder, self.options = folder, {**options, "tokenizer": tokenizer}
        self.bucket = GCSFileSystem(**BUCKET, use_listings_cache=False)
        self.bucket.mkdir("bucket")
        self.hosts = []

    def put(self, files):
        write_files(self.folder / "in", files)
        self.bucket.pipe({f"bucket/in/{name}": data for name, data in files.items()})

    def remote(self, name, command=tokenloom.run, **options):
        pools = ",".join(f"{host.address}:50000" for host in self.hosts)
        flags = [
            *("--runner=tests.launch.cluster.runner.PrismRunner", f"--job_endpoint={HUB}:8073"),
            *("--environment_type=EXTERNAL", f"--environment_config={pools}"),
        ]
        places = {"inputs": "gs://bucket/in", "output": f"gs://bucket/{name}"}
        return command(
            **places, **self.options, **options, beam_options=flags, storage_options={"gs": BUCKET}
        )

    def compare(self, name, work, **options):
        """`work` is a glob for the files of which every host must have written some."""
        local = tempfile.mkdtemp(dir=self.folder)
        tokenloom.run(self.folder / "in", output=local, **self.options, **options)
        fetched = Path(tempfile.mkdtemp(dir=self.folder))
        self.bucket.get(f"bucket/{name}/", f"{fetched}/", recursive=True)
        expected = outcome(Path(local))
        assert expected["rows"]
        assert outcome(current(fetched)) == expected, f"{name} differs from the local run"
        shares = [len(host.written(f"gs://bucket/{name}/{work}")) for host in self.hosts]
        assert all(shares), f"in {name}, the hosts wrote {shares} of {work}"
        print(f"{name}: {len(expected['rows']):,} rows as on one machine; by host: {shares}")


def check(cluster, start_host, files):
    cluster.put(files)
    try:
        cluster.remote("killed", tokenloom.refresh)
    except tokenloom.TokenloomError as error:
        assert "A worker of Prism died" in str(error), error
        print(f"killed: {error}")
    else:
        raise AssertionError("The run did not notice that a worker was killed.")
    assert not cluster.bucket.exists("bucket/killed/LATEST")
    cluster.hosts[-1] = start_host()
    rerun = cluster.remote("killed", tokenloom.refresh)
    assert 0 < rerun.units_reused < rerun.units
    print(f"rerun: {rerun.units_reused} of {rerun.units} units were done already")

    cluster.put({"z.jsonl": input_files()["a.jsonl"].replace(b"plum", b"sloe")})
    refreshed = cluster.remote("killed", tokenloom.refresh)
    assert refreshed.units > refreshed.units_reused == rerun.units
    cluster.compare("killed", "*.shard")

    # The function's file is on the driver's disk alone.
    (cluster.folder / "shout.py").write_text(SHOUT)
    options = {"map": f"{cluster.folder}/shout.py:shout", "dedup": True, "shuffle": True}
    assert cluster.remote("mapped", **options).stats["rejected"].keys() > {"filtered", "duplicate"}
    assert all(host.written("gs://bucket/mapped/*.shard") for host in cluster.hosts)
    cluster.compare("mapped", "*/postprocess/shards/*", **options)


def main(arguments, folder):
    def listens(port):
        return lambda: socket.create_connection((HUB, port)).close()

    subprocess.run(["ip", "address", "add", HUB, "dev", "lo"], check=True)
    image, numbers = build_image(folder), iter(range(1, 250))
    store = [tool("fake-gcs-server"), "-scheme=http", "-backend=memory", "-log-level=error"]
    store += [f"-host={HUB}", "-port=4443", f"-external-url={ENDPOINT}"]
    with contextlib.ExitStack() as stack:

        def start_host(*settings):
            return stack.enter_context(Host(next(numbers), image).running(*settings))

        stack.enter_context(serving(store, folder / "store.log", listens(4443)))
        engine = [tool("prism"), "-serve_http=false"]
        stack.enter_context(serving(engine, folder / "prism.log", listens(8073)))
        files, options = input_files(), OPTIONS
        if arguments.input:
            files[arguments.input.name] = arguments.input.read_bytes()
            options = {
                "max_length": 512,
                "unit_size": max(arguments.input.stat().st_size // 24, 8192),
            }
        cluster = Cluster(folder, arguments.tokenizer, options)
        cluster.hosts = [start_host() for _ in range(arguments.hosts - 1)]
        cluster.hosts.append(start_host("DIES_AT_UNIT=2"))
        check(cluster, start_host, files)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=3)
    parser.add_argument("--input", type=Path, help="One more file of prompts and completions.")
    parser.add_argument("--tokenizer", help="A folder. Default: GPT-2 from the Hub.")
    parser.add_argument("--isolated", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.isolated:
        sys.exit(main(arguments, arguments.isolated))
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", __package__, *sys.argv[1:], f"--isolated={folder}"]
        if not arguments.tokenizer:
            from transformers import AutoTokenizer

            AutoTokenizer.from_pretrained(GPT2).save_pretrained(f"{folder}/tokenizer")
            line.append(f"--tokenizer={folder}/tokenizer")
        isolate = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        sys.exit(
            subprocess.run([*isolate, *line], env=os.environ | {"NO_GCE_CHECK": "true"}).returncode
        )
