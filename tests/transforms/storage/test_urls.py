import os

import pytest

from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.storage import canonical_url, redact


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("~/chats/", "/home/ada/chats"),
        ("./a//b", "{here}/a/b"),
        ("file://localhost/data/a", "/data/a"),
        ("s3a://bucket/a b/", "s3://bucket/a b"),
        ("https://host/a/?x=1/", "https://host/a/?x=1/"),
    ],
)
def test_a_place_has_one_spelling(monkeypatch, given, expected):
    monkeypatch.setenv("HOME", "/home/ada")
    assert canonical_url(given) == expected.format(here=os.getcwd())


def test_an_empty_path_is_not_taken_for_the_current_folder():
    with pytest.raises(UsageError, match="empty"):
        canonical_url("")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("https://token@host/a", "https://***@host/a"),
        ("ftp://ada:p@ss/word@host/a", "ftp://***@host/a"),
        ("HTTP://to@ken@host/a", "HTTP://***@host/a"),
        ("abfs://box:key@account/a", "abfs://***@account/a"),
        ("sftp://ada@corp.example:pass@host/a", "sftp://***@host/a"),
        ("s3://KEY:se/cret@bucket/a", "s3://***@bucket/a"),
        ("url='https://host/a?sig=x&b=y/z' failed", "url='https://host/a?***' failed"),
        ("https://host/a?b3BhcXVl", "https://host/a?***"),
    ],
)
def test_secrets_are_redacted(given, expected):
    assert redact(given) == expected


@pytest.mark.parametrize(
    "url",
    [
        "hf://datasets/a/b@main/c",
        "gs://b/part-?.csv",
        "/data/a@b?c=d",
        "s3://b/a@b/c?/d=1",
        "abfs://box@account.dfs.core.windows.net/out",
        "wasbs://box@account/a@b",
        "oci://bucket@space/a",
        "sftp://ada@host:22/a",
    ],
)
def test_what_holds_no_secret_stays(url):
    assert redact(url) == url
