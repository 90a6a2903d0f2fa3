import io
import json
import tarfile
import zipfile

import pytest

from tests.transforms.readers.reading import COMPRESSORS, RECORDS, TEXT_NAMES, WRITERS, as_jsonl

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "two boms": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: f"\n \n{text}\n\n \n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("name", TEXT_NAMES)
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_records(folder, name, saved_as):
    assert folder.clean(name, SAVED_AS[saved_as](WRITERS[name](RECORDS).decode())) == RECORDS


@pytest.mark.parametrize("name", WRITERS)
def test_content_decides_where_the_extension_lies(folder, name):
    data = WRITERS[name](RECORDS)
    for lie in ("x", "x.txt", "x.json", "x.jsonl.gz", "x.csv", "x.parquet"):
        assert folder.clean(lie, data) == RECORDS
        assert folder.clean(lie, COMPRESSORS["zst"](data)) == RECORDS


def test_each_line_of_plain_text_is_a_record(folder):
    result = folder.read("a.txt", b"[One], two\r\n\n  {three} \xe2\x80\xa8 \n\xff\n \nfour")
    assert [value["text"] for value in result.values] == ["[One], two", "  {three} \u2028 ", "four"]
    assert (result.lines, result.rejects) == ([1, 3, 6], [(4, "invalid_text")])


def test_prose_with_commas_is_not_a_table(folder):
    lines = ["Well, hello.", "Yes, you.", "Text, at last."]
    assert folder.clean("a.txt", "\n".join(lines)) == [{"text": line} for line in lines]


def test_a_lone_surrogate_in_utf16_costs_only_its_record(folder):
    result = folder.read("a.txt", "one\ntw\ud83do\nthree".encode("utf-16", "surrogatepass"))
    assert (result.lines, result.rejects) == ([1, 3], [(2, "invalid_text")])


def test_utf16_that_is_cut_off_is_refused(folder):
    assert "cut off" in folder.refusal("a.txt", "one\ntwo".encode("utf-16")[:-1])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.txt"])
def test_an_empty_file_has_no_records(folder, name):
    assert folder.clean(name, "") == folder.clean(name, "\ufeff\n \n") == []


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet"])
def test_an_empty_binary_file_is_a_failed_download(folder, name):
    assert "empty or cut off" in folder.refusal(name, b"")


def test_files_of_other_kinds_are_named(folder):
    zipped, tarred = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a.jsonl", as_jsonl(RECORDS))
    with tarfile.open(fileobj=tarred, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.jsonl"))
    assert "zip archive" in folder.refusal("a.xlsx", zipped.getvalue())
    assert "tar archive" in folder.refusal("a.tgz", tarred.getvalue())
    assert "LFS" in folder.refusal("a.json", "version https://git-lfs.github.com/spec/v1\n")
    assert "web page" in folder.refusal("a.json", "\n<!DOCTYPE html><html>")
    assert "none of the formats" in folder.refusal("a.bin", bytes(range(256)))


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_an_error_message_saved_under_a_binary_name_is_not_plain_text(folder, name):
    assert "Entry not found" in folder.refusal(name, "Entry not found")


def test_real_json_files_read_as_the_standard_library_reads_them(folder, data):
    for path in [*data.glob("*.json"), *data.glob("*.jsonl")]:
        raw = path.read_bytes()
        is_array = path.suffix == ".json"
        expected = json.loads(raw) if is_array else [json.loads(x) for x in raw.splitlines()]
        assert folder.clean(path.name, raw, unit_size=200_000) == expected


SCORED = [{"text": "Plum.", "score": 2}, {"text": "Leek.", "score": 1}]


@pytest.mark.parametrize("request_field", ["query", "problem", "prompt"])
@pytest.mark.parametrize("field", ["responses", "generations"])
def test_one_record_with_candidates_is_no_list_of_records(folder, request_field, field):
    record = {field: SCORED, request_field: "Name a fruit."}
    assert folder.clean("a.jsonl", json.dumps(record).encode()) == [record]


@pytest.mark.parametrize(("key", "more"), [("responses", {}), ("data", {"query": "all"})])
def test_a_list_of_records_may_stand_under_or_beside_a_familiar_name(folder, key, more):
    assert folder.clean("a.json", json.dumps(more | {key: RECORDS}).encode()) == RECORDS
