"""Paths and URLs: their canonical spelling, and their redaction."""

import os
import re
from urllib.parse import unquote

from tokenloom.transforms.core.errors import UsageError

_ALIASES = {"gcs": "gs", "s3a": "s3", "s3n": "s3"}
# A pasted password can hold "/" and "@". Digits after the colon are a port.
_PASSWORD = re.compile(r"(?<=://)[^/\s@:\[]*:(?!\d+/)\S*@|(?<=://)[^/\s:]*:[^/\s]*@")
# On the web, a name alone can be a token. Elsewhere it is a place: abfs://container@account.
_TOKEN = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]*@", re.IGNORECASE)
# In a bucket's URL, a question mark is a glob or part of a name.
_QUERY = re.compile(r"""(https?://[^\s?]*|://[^\s?]*(?=\?[\w-]+=))\?[^\s'"]+""", re.IGNORECASE)


def is_local(url: str) -> bool:
    return "://" not in url


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def protocol_of(url: str) -> str:
    scheme = url.partition("://")[0].lower()
    return _ALIASES.get(scheme, scheme)


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def canonical_url(url: str) -> str:
    """An absolute path for a local place, and the usual protocol for a remote one.

    >>> canonical_url("file:///data/my%20chats/"), canonical_url("GCS://bucket/chats/")
    ('/data/my chats', 'gs://bucket/chats')
    """
    if not url:
        raise UsageError("A path is empty. Check that the variable it comes from is set.")
    if is_local(url):
        return _absolute(url)
    scheme, rest = protocol_of(url), url.partition("://")[2]
    if scheme == "file":
        return _absolute(unquote(re.sub("^localhost/", "/", rest)))
    return f"{scheme}://{rest if is_web(f'{scheme}://') else rest.rstrip('/')}"


def redact(text: str) -> str:
    """A URL, or a text with URLs in it, without passwords and signatures.

    >>> redact("sftp://ada:hunter2@host/a.csv and https://host/b.csv?Expires=1&Signature=c2ln")
    'sftp://***@host/a.csv and https://host/b.csv?***'
    """
    return _QUERY.sub(r"\1?***", _TOKEN.sub("***@", _PASSWORD.sub("***@", text)))


def _absolute(path: str) -> str:
    path = os.path.expanduser(path)
    # After a symbolic link, ".." is the parent of its target, which only the disk knows.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)
