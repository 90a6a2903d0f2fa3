"""Hashes of settings and content, so that work is reused exactly when both are the same."""

import hashlib

import msgspec


def fingerprint(*parts: object) -> str:
    """
    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1}) != fingerprint("ab")
    True
    """
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]
