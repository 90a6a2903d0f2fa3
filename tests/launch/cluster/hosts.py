"""Hosts made of namespaces. All of this runs inside a network namespace with no way out."""

import contextlib
import os
import socket
import sys
import zipfile
from fnmatch import fnmatch
from pathlib import Path

from tests.servers import serving
from tokenloom.pipeline.runners.remote.wheel import write_wheel

# The driver's host, which also has the engine and the bucket. It routes nothing between workers.
HUB = "10.77.0.1"

# A new root on a tmpfs, with the system and Python read-only and a copy of the staged package.
_BOOT = """
root=$1 image=$2 number=$3 hub=$4; shift 4
mount -t tmpfs tmpfs "$root"
mkdir -p "$root"/{etc,tmp,home,dev,proc}
for folder in /usr /lib /lib64 /bin $PYTHONS; do
  [ -e "$folder" ] || continue
  mkdir -p "$root$folder"
  mount --bind -o ro "$folder" "$root$folder"
done
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"
cp -r "$image" "$root/image"
# Prism tells its workers to call back on "localhost".
echo "$hub localhost" >"$root/etc/hosts"
ip link add eth0 type veth peer name "host$number" netns "$PPID"
ip address add "10.77.$number.2/24" dev eth0
ip link set eth0 up
nsenter --net="/proc/$PPID/ns/net" sh -ec \
  "ip address add 10.77.$number.1/24 dev host$number; ip link set host$number up"
ip route add "$hub" via "10.77.$number.1"
exec chroot "$root" env -i HOME=/home PYTHONPATH=/image GRPC_DNS_RESOLVER=native \
  NO_GCE_CHECK=true OMP_NUM_THREADS=1 "$@"
"""


def build_image(folder):
    """The wheel that a driver stages, unpacked as a worker's pip would."""
    zipfile.ZipFile(write_wheel(folder, with_requirements=False)).extractall(folder / "image")
    (folder / "image/worker.py").write_text(Path(__file__).with_name("worker.py").read_text())
    return folder / "image"


class Host:
    def __init__(self, number, image):
        self.number, self.image = number, image
        self.address = f"10.77.{number}.2"
        self.log = image.with_name(f"host{number}.log")

    @contextlib.contextmanager
    def running(self, *settings):
        root = self.log.with_suffix("")
        root.mkdir()
        command = [
            *("env", f"PYTHONS={sys.base_prefix} {sys.prefix}"),
            *("unshare", "--net", "--mount", "bash", "-ec", _BOOT, "boot"),
            *map(str, (root, self.image, self.number, HUB, *settings)),
            *(sys.executable, "/image/worker.py", str(self.number)),
        ]

        def probe():
            socket.create_connection((self.address, 50000), timeout=5).close()

        with serving(command, self.log, probe):
            yield self

    def written(self, pattern):
        """The files that it has written whose URLs match a glob."""
        urls = self.log.read_text().splitlines()
        return {os.path.basename(url) for url in urls if fnmatch(url, pattern)}
