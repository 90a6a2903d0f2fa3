"""What every store promises."""

import contextlib
import gzip
import os
import random
import resource
import subprocess
import sys
import tempfile
import uuid

import pytest

from tokenloom.transforms.core.errors import TokenloomError, UsageError, describe
from tokenloom.transforms.readers import Limits, head
from tokenloom.transforms.storage import Storage

CONTENT = random.Random(0).randbytes(300_000)


class Promises:
    """`place` is a Storage and an empty folder in it."""

    def test_ranges_are_what_slices_give(self, place):
        storage, folder = place
        storage.write(f"{folder}/a", CONTENT)
        file = storage.stat(f"{folder}/a")
        assert file.size == len(CONTENT)
        for start, end in [(0, 1), (5, 5), (7, 70_000), (299_999, 400_000), (400_000, 500_000)]:
            assert storage.read_range(file, start, end) == CONTENT[start:end]

    def test_a_stream_seeks_and_reads_like_a_file(self, place):
        storage, folder = place
        storage.write(f"{folder}/a", CONTENT)
        chance = random.Random(1)
        with (
            storage.open(f"{folder}/a") as opened,
            storage.stream(storage.stat(f"{folder}/a")) as stream,
        ):
            assert opened.read() == stream.read() == CONTENT
            for _ in range(10):
                start, size = chance.randrange(310_000), chance.randrange(150_000)
                stream.seek(start)
                assert stream.read(size) == CONTENT[start : start + size]
            stream.seek(-8, os.SEEK_END)
            assert (stream.read(), stream.tell()) == (CONTENT[-8:], len(CONTENT))

    def test_unusual_names_are_taken_literally(self, place):
        storage, folder = place
        names = ["a b.csv", "a+b%20.csv", "a[1].csv", "a1.csv", "q?.csv", "x#1", "é/空.csv"]
        for name in names:
            storage.write(f"{folder}/{name}", name.encode())
        storage.link(f"{folder}/a[1].csv", f"{folder}/copy[2]")
        storage.remove([f"{folder}/a[1].csv", f"{folder}/never there"])
        expected = {f"{folder}/{name}": name.encode() for name in names if name != "a[1].csv"}
        expected[f"{folder}/copy[2]"] = b"a[1].csv"
        files = storage.files_under(folder)
        assert {file.url: storage.read_range(file, 0, 99) for file in files} == expected
        assert files == [storage.stat(url) for url in sorted(expected)]

    def test_an_empty_file_can_be_written_and_read(self, place):
        storage, folder = place
        storage.write(f"{folder}/a", b"")
        assert storage.read(f"{folder}/a") == storage.open(f"{folder}/a").read() == b""

    def test_what_is_missing_is_not_found(self, place):
        storage, folder = place
        for action in storage.stat, storage.read, storage.open:
            with pytest.raises(FileNotFoundError):
                action(f"{folder}/missing")
        assert storage.files_under(f"{folder}/missing") == []

    def test_a_failed_write_leaves_the_old_file_and_nothing_else(self, place):
        storage, folder = place
        storage.write(f"{folder}/a", b"old")
        with pytest.raises(ZeroDivisionError), storage.create(f"{folder}/a") as file:
            file.write(CONTENT)
            file.write(1 / 0)
        assert [storage.read(file.url) for file in storage.files_under(folder)] == [b"old"]

    def test_removing_a_tree_spares_a_folder_whose_name_only_starts_alike(self, place):
        storage, folder = place
        for name in "v1/a", "v1/deep/b", "v10/a":
            storage.write(f"{folder}/{name}", b"x")
        storage.remove_tree(f"{folder}/v1")
        storage.remove_tree(f"{folder}/missing")
        assert [file.url for file in storage.files_under(folder)] == [f"{folder}/v10/a"]


class PromisesWithIdentities(Promises):
    @pytest.mark.parametrize("now", [b"Pear.", b"P", b"Plum. Pear.", None])
    def test_a_file_that_changed_fails_the_read(self, place, now):
        storage, folder = place
        storage.write(f"{folder}/a", b"Plum.")
        [file] = storage.files_under(folder)
        storage.remove([file.url]) if now is None else storage.write(file.url, now)
        with pytest.raises(TokenloomError, match="/a was changed or removed"):
            storage.read_range(file, 2, 5)
        with pytest.raises(TokenloomError, match="/a was changed or removed"):
            storage.stream(file).read()


class TestDisk(PromisesWithIdentities):
    @pytest.fixture
    def place(self, tmp_path):
        return Storage(), str(tmp_path)


class TestBucket(PromisesWithIdentities):
    @pytest.fixture
    def place(self, bucket):
        return bucket.storage, f"{bucket.url}/folder"


class TestAnotherProtocol(Promises):
    @pytest.fixture
    def place(self):
        return Storage(), f"memory://{uuid.uuid4().hex}"


def test_an_edit_in_place_is_noticed_although_size_and_time_are_the_same(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"Plum.")
    file, before = Storage().stat(str(path)), path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"Pear.")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(TokenloomError, match="was changed"):
        Storage().read_range(file, 0, 5)


@contextlib.contextmanager
def room_for(size):
    """The kernel refuses to let any file grow further, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


# The smaller size fails only when the file is closed.
@pytest.mark.parametrize("size", [200, 300_000])
def test_a_full_disk_is_named_in_every_write(tmp_path, size):
    storage, data, path = Storage(), CONTENT[:size], str(tmp_path / "out/a")
    storage.write(packed := str(tmp_path / "a.gz"), gzip.compress(b"PAR1\0" + data))
    temporary = tempfile.gettempdir()
    for write, place in [
        (lambda: storage.write(path, data), path),
        (lambda: storage.write("memory://full/a", data), temporary),
        (lambda: head(storage.stat(packed), storage, Limits(), 1), temporary),
    ]:
        with pytest.raises(OSError) as caught, room_for(100):
            write()
        assert describe(caught.value) == f"{place}: File too large."
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.slow
def test_local_use_imports_no_fsspec(tmp_path):
    (tmp_path / "a.csv").write_text("a")
    script = """
import sys
from tokenloom.transforms.storage.listing import list_inputs
from tokenloom.transforms.storage import Storage
[file] = list_inputs([sys.argv[1]], Storage()).files
print(Storage().stream(file).read(), "fsspec" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output == "b'a' False\n"


def test_an_unknown_protocol_is_a_usage_error():
    with pytest.raises(UsageError, match="Cannot open s4:// URLs"):
        Storage().read("s4://bucket/a")


def test_s3_without_its_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match="pip install s3fs"):
        Storage().read("s3://bucket/a")
