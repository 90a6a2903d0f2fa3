"""What can go wrong between us and a bucket, and how many requests we make."""

import gzip
import json
import random
import traceback
import urllib.parse
import urllib.request

import pytest

from tests.proxy import PASSING_FAULTS, Fault
from tests.servers import S3_KEY, S3_SECRET
from tokenloom.pipeline.output.lock import locked
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage, retries
from tokenloom.transforms.storage.listing import list_inputs
from tokenloom.transforms.storage.stores import s3

only_s3 = pytest.mark.parametrize("bucket", ["s3"], indirect=True)
only_gs = pytest.mark.parametrize("bucket", ["gs"], indirect=True)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr("gcsfs.retry.min", lambda *_: 0, raising=False)
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda *_, **__: 0)


def message_of(action):
    with pytest.raises(TokenloomError) as caught:
        action()
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_glob_lists_only_what_starts_like_it(bucket):
    bucket.put(
        {"2031-01/a.csv": b"a", "2031-01/b.txt": b"b", "2031-02/_SUCCESS": b"", "2030/a.csv": b"c"}
    )
    listing = list_inputs([f"{bucket.url}/2031-*/*.csv"], bucket.storage)
    assert [file.url for file in listing.files] == [f"{bucket.url}/2031-01/a.csv"]
    assert "prefix=2031-&" in bucket.proxy.requests[-1][1] + "&"


@only_s3
def test_a_directory_bucket_is_listed_and_locked_by_whole_folders(bucket, monkeypatch):
    """The proxy refuses what S3 Express does. Under a real name, botocore would ask AWS."""
    monkeypatch.setattr(s3, "_DIRECTORY_BUCKETS", (bucket.url.removeprefix("s3://"),))

    def refuse_other_prefixes(method, path):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(path).query)
        return None if query.get("prefix", ["/"])[0].endswith("/") else Fault.FORBIDDEN

    bucket.proxy.choose_fault = refuse_other_prefixes
    wanted = ["in/2031-01/x/a.csv", "in/2031-02.csv"]
    bucket.put(dict.fromkeys([*wanted, "in/2030/a.csv", "in/2030.csv"], b"a"))
    found = bucket.storage.files_under(f"{bucket.url}/in", "2031-")
    assert [file.url for file in found] == [f"{bucket.url}/{name}" for name in wanted]

    lock = f"{bucket.url}/in/lock"
    with locked(lock, bucket.storage):
        assert "Another run" in message_of(locked(lock, bucket.storage).__enter__)
    assert not any("2030" in path for _, path in bucket.proxy.requests)


def test_a_whole_bucket_and_a_name_with_brackets_are_inputs(bucket):
    bucket.put({"a[1].csv": b"a", "a1.csv": b"b", "README.md": b"c"})
    assert [file.size for file in list_inputs([f"{bucket.url}/"], bucket.storage).files] == [1, 1]
    [file] = list_inputs([f"{bucket.url}/a[1].csv"], bucket.storage).files
    assert file.url == f"{bucket.url}/a[1].csv"


def test_a_second_look_sees_what_another_client_wrote(bucket):
    bucket.put({"in/a": b"1"})
    storage = bucket.storage
    [before] = storage.files_under(f"{bucket.url}/in")
    bucket.put({"in/a": b"2", "in/b": b"3"})
    after, _ = storage.files_under(f"{bucket.url}/in")
    assert before.identity != after.identity == storage.stat(before.url).identity


def test_a_copy_moves_no_data_through_the_client(bucket):
    bucket.put({"a": b"shard"})
    bucket.storage.link(f"{bucket.url}/a", f"{bucket.url}/b")
    assert "GET" not in dict(bucket.proxy.requests)
    assert bucket.client.cat_file(f"{bucket.url}/b") == b"shard"


def test_a_long_stream_takes_few_requests(bucket):
    content = random.Random(0).randbytes(8 << 20)
    bucket.put({"a": content})
    stream = bucket.storage.open(f"{bucket.url}/a")
    assert b"".join(iter(lambda: stream.read(4096), b"")) == content
    assert len(bucket.proxy.requests) <= 10


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_every_request_outlasts_a_passing_fault(bucket, fault):
    storage, url = bucket.storage, f"{bucket.url}/in/a"

    def despite_fault(action, *arguments):
        bucket.proxy.spoil_next(fault, count=2)
        return action(*arguments)

    despite_fault(storage.write, url, b"0123456789")
    [file] = despite_fault(storage.files_under, f"{bucket.url}/in")
    assert despite_fault(storage.stat, url) == file
    assert despite_fault(storage.read_range, file, 2, 8) == b"234567"
    assert despite_fault(storage.read, url) == b"0123456789"
    despite_fault(storage.link, url, f"{bucket.url}/copy")
    despite_fault(storage.remove, [url])
    assert bucket.names() == ["copy"]
    assert len(bucket.proxy.faults) == 14


def test_a_store_that_stays_down_is_one_line(bucket, caplog):
    bucket.proxy.choose_fault = lambda *_: Fault.UNAVAILABLE
    message = message_of(lambda: bucket.storage.read(f"{bucket.url}/a"))
    assert message.startswith(f"Cannot read {bucket.url}/a: ")
    assert "every time" in message
    assert not caplog.text


def test_a_missing_bucket_is_one_line(bucket):
    url = f"{bucket.protocol}://no-such-bucket/chats.jsonl"
    assert 'bucket "no-such-bucket" does not exist' in message_of(
        lambda: list_inputs([url], bucket.storage)
    )


def test_a_missing_object_is_one_line(bucket):
    url = f"{bucket.url}/chats.jsonl"
    assert (
        message_of(lambda: list_inputs([url], bucket.storage))
        == f"There is no file or folder {url}."
    )


def test_refused_access_is_one_line_and_is_not_tried_again(bucket):
    bucket.proxy.choose_fault = lambda *_: Fault.FORBIDDEN
    assert "access was refused" in message_of(lambda: bucket.storage.write(f"{bucket.url}/a", b"x"))
    assert len(bucket.proxy.requests) == 1
    assert "access was refused" in message_of(
        lambda: list_inputs([bucket.url + "/a"], bucket.storage)
    )


@only_s3
def test_a_wrong_secret_is_refused_and_not_shown(bucket):
    storage = Storage({"s3": {**bucket.options["s3"], "secret": "wrong-secret"}})
    with pytest.raises(TokenloomError, match=r"access was refused\. Check AWS_PROFILE") as caught:
        list_inputs([f"{bucket.url}/in"], storage)
    assert "wrong-secret" not in "".join(traceback.format_exception(caught.value)) + repr(storage)


@only_s3
def test_a_folder_is_found_where_only_its_content_may_be_read(bucket):
    bucket.put({"in/a.csv": b"a"})
    bucket.proxy.choose_fault = lambda method, _: Fault.FORBIDDEN if method == "HEAD" else None
    assert len(list_inputs([f"{bucket.url}/in"], bucket.storage).files) == 1


@only_s3
def test_s3_takes_its_usual_environment(bucket, monkeypatch):
    import s3fs

    bucket.put({"a": b"x"})
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.proxy.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_SECRET)
    s3fs.S3FileSystem.clear_instance_cache()
    assert Storage().read(f"{bucket.url}/a") == b"x"


@only_gs
def test_gcs_takes_its_usual_environment_and_its_other_name(bucket, monkeypatch):
    bucket.put({"a": b"x"})
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", bucket.proxy.url)
    assert Storage({"gcs": {"token": "anon"}}).read(f"{bucket.url}/a") == b"x"


@only_gs
def test_a_gzip_encoded_object_is_read_in_ranges_as_it_is_stored(bucket):
    packed = gzip.compress(json.dumps(list(range(9999))).encode())
    name = bucket.url.removeprefix("gs://")
    query = "uploadType=media&name=a.json&contentEncoding=gzip"
    urllib.request.urlopen(
        f"{bucket.proxy.url}/upload/storage/v1/b/{name}/o?{query}", packed
    ).close()
    assert bucket.client.info(f"{bucket.url}/a.json")["contentEncoding"] == "gzip"
    file = bucket.storage.stat(f"{bucket.url}/a.json")
    assert bucket.storage.read_range(file, 10, 500) == packed[10:500]
    assert bucket.storage.read(file.url) == gzip.decompress(packed)
