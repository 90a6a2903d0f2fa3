"""The suffixes of data files. Content decides a file's format, and its name only gives a hint."""

# By suffix. Where a dataset has equally many files of two formats, the earlier one is its data.
FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonlines"), "jsonl"),
    ".json": "json",
    ".csv": "csv",
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
    ".txt": "text",
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    ".psv": "psv",
}
COLUMNAR = ("parquet", "arrow")
BINARY = (*COLUMNAR, "excel")
JSON = ("jsonl", "json")


def formats_named_by(path: str) -> list[str]:
    """
    >>> formats_named_by("v1.json/Chats.CSV.gz"), formats_named_by("notes")
    (['csv'], [])
    """
    suffixes = (f".{it}" for it in path.rpartition("/")[2].lower().split(".")[1:])
    return [FORMATS[suffix] for suffix in suffixes if suffix in FORMATS]


def is_plain_text(path: str) -> bool:
    """Whether the name is that of a text format, and not compressed.

    >>> [is_plain_text(it) for it in ("a.jsonl", "a.jsonl.gz", "a.xlsx")]
    [True, False, False]
    """
    return FORMATS.get(f".{path.rpartition('.')[2].lower()}") not in (None, *BINARY)
