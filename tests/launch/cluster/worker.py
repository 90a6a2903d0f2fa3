"""What a host runs: Beam's worker pool. It prints the URL of each file that it writes."""

import os
import signal
import sys

from apache_beam.runners.worker.sdk_worker import SHORT_ID_CACHE
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from tokenloom.transforms.storage import Storage

create, units_done = Storage.create, 0


def create_aloud(storage, url):
    global units_done
    if "/killed/" in url and url.endswith(".receipt"):
        units_done += 1
        if str(units_done) == os.environ.get("DIES_AT_UNIT"):
            os.kill(os.getpid(), signal.SIGKILL)
    os.write(sys.stdout.fileno(), f"{url}\n".encode())
    return create(storage, url)


if __name__ == "__main__":
    Storage.create = create_aloud
    # Each worker numbers its metrics from 1, and Prism keeps one table of them for all.
    SHORT_ID_CACHE._last_short_id = int(sys.argv[1]) << 32
    _, server = BeamFnExternalWorkerPoolServicer.start(port=50000)
    server.wait_for_termination()
