"""The warnings about unread fields, through whole runs."""

import json
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import SMOL
from tests.pipeline.running import write_jsonl
from tokenloom.pipeline.notices.of_fields import notices_of_fields
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.storage import Storage


def warnings_of(result):
    notices = result.stats["notices"]
    return {it["code"]: it["message"] for it in notices if it["level"] == "warning"}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_field_that_first_appears_late_is_measured(tmp_path, suffix):
    records = [{"question": f"Is {n} odd?", "answer": "Maybe."} for n in range(300)]
    records.append(records[0] | {"aside": "Zero is an even number.", "checked_ok": False})
    file = tmp_path / f"in.{suffix}"
    if suffix == "jsonl":
        write_jsonl(file, records)
    else:
        table = pa.Table.from_struct_array(pa.array(records))
        pq.write_table(table, file, row_group_size=100)
    options = {"tokenizer": SMOL, "output": tmp_path / "out", "unit_size": 4000}
    found = warnings_of(tokenloom.run(file, **options))
    assert '"aside" holds text that is in no row, such as "Zero is an' in found["unused_text"]
    assert "--where 'checked_ok != false'" in found["unused_verdict"]
    # The kept work holds its findings.
    with pytest.raises(tokenloom.TokenloomError, match="aside"):
        tokenloom.run(file, **options, strict=True)
    assert tokenloom.run(file, **options, carry="aside", ignore_field="checked_ok").warnings == ()


def test_blank_lines_among_documents_do_not_fail_a_run(tmp_path):
    file = write_jsonl(tmp_path / "in.jsonl", [{"text": it} for it in ("", "Otters.", "", "Swim.")])
    result = tokenloom.run(file, tokenizer=SMOL, output=tmp_path / "out", strict=True)
    assert (result.stats["rows_written"], result.stats["rejected"]) == (2, {"blank_document": 2})


def test_real_files_are_quiet(data):
    storage = Storage()
    for path in sorted(set(data.iterdir()) - {data / "SOURCES.md"}):
        raw = readers.head(storage.stat(str(path)), storage, readers.Limits(), 10_000)
        found = normalize(raw, {}, Task.AUTO)
        assert found.values
        assert list(notices_of_fields(found.unused_fields, found.unread, ())) == [], path


def test_the_hints_lead_from_raw_agent_traces_to_the_successful_ones(samples, tmp_path):
    from tests.templates import source

    traces = json.loads((samples / "tau_airline.json").read_text())[:40]
    (template := tmp_path / "qwen.jinja").write_text(source("qwen2_5"))
    file = write_jsonl(tmp_path / "in.jsonl", traces)
    options = {"tokenizer": SMOL, "chat_template": template, "output": tmp_path / "out"}
    with pytest.raises(tokenloom.TokenloomError, match=r"Try --column messages=traj$"):
        tokenloom.run(file, **options)
    options["column"] = "messages=traj"
    message = warnings_of(tokenloom.run(file, **options))["unused_verdict"]
    result = tokenloom.run(file, **options, where=shlex.split(message.partition("--where")[2])[0])
    assert result.stats["rejected"] == {"filtered": 26}
    assert "unused_verdict" not in warnings_of(result)
