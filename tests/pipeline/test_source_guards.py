"""One bad source among good ones stops the run or is warned of, by its name."""

import json
import re
from pathlib import Path

import pytest

import tokenloom
from tests.models import GPT2, SMOL
from tests.pipeline.running import sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import notices, rows
from tokenloom.pipeline.report.summary import summarize_run
from tokenloom.transforms.core.errors import TokenloomError

BROKEN = {"prompt": "Why?", "completion": ""}


@pytest.fixture
def file(tmp_path):
    return lambda name, records: str(write_jsonl(tmp_path / f"{name}.jsonl", records))


@pytest.fixture
def refresh(tmp_path):
    def refresh(**options):
        defaults = {"tokenizer": GPT2, "output": tmp_path / "out", "encoder": "reference"}
        return tokenloom.refresh(**defaults | options)

    return refresh


def warnings(result, code):
    return [message for level, message in notices(result, code) if level == "warning"]


def test_tool_chats_that_the_template_cannot_show_stop_a_strict_mix(refresh, data):
    sources = {
        "math": {"inputs": data / "gsm8k_train.jsonl", "weight": 4},
        "tools": {"inputs": data / "glaive_toolcall_en_demo.json", "weight": 1},
    }
    with pytest.raises(TokenloomError, match="--strict allows no warning") as error:
        refresh(sources=sources, tokenizer=SMOL, encoder="auto", strict=True)
    assert "source tools: 63.7% of the records are faulty (191 of 300)" in str(error.value)
    assert "--chat-template" in str(error.value)


def test_a_source_that_falls_from_2200_lines_to_30_is_caught(refresh, file):
    sources = {
        "base": {"inputs": file("base", sums(2000, start=5000)), "weight": 1},
        "nightly": {"inputs": file("nightly", sums(2200)), "weight": 1},
    }
    gates = dict.fromkeys(
        ("max_left_out_share", "max_truncated_share", "max_rows_change", "max_p95_change"), 0.25
    )
    options = {"sources": sources, "mix_by": "rows", "mix_total": 1500, "gates": gates}
    assert not refresh(**options).warnings

    file("nightly", [*sums(24), *[BROKEN] * 6])
    with pytest.raises(TokenloomError, match="records of nightly are used up to 32 times"):
        refresh(**options | {"gates": gates | {"max_repeats": 31}})
    guarded = sources | {"nightly": sources["nightly"] | {"gates": {"max_rows_change": 0.5}}}
    with pytest.raises(TokenloomError, match=r"of the source nightly .* from 2,200 to 24 is"):
        refresh(**options | {"sources": guarded})
    result = refresh(**options)
    assert (
        "nightly: the usable records fell from 2,200 to 24" in warnings(result, "source_shrank")[0]
    )
    assert re.search("nightly .* up to 32 times", warnings(result, "records_repeated")[0])
    assert (
        "nightly: 20.0% of the records are faulty" in warnings(result, "source_mostly_rejected")[0]
    )

    sources["nightly"] |= {"max_reject_rate": 0.2, "gates": {"max_repeats": 32}}
    assert "max_reject_rate: 0.2 in this source" in warnings(result, "source_mostly_rejected")[0]
    assert not refresh(**options | {"gates": {"max_repeats": 2}}, strict=True).warnings


def test_a_source_that_is_half_cut_is_named_although_the_whole_is_at_8_percent(refresh, file):
    songs = [{"prompt": "Sing:", "completion": " la" * (30 if n < 28 else 3)} for n in range(50)]
    sources = {"sums": {"inputs": file("sums", sums(300))}, "songs": {"inputs": file("s", songs)}}
    result = refresh(sources=sources, max_length=20)
    assert result.stats["truncated"] / result.stats["rows_written"] == 0.08
    [message] = warnings(result, "many_truncated")
    assert message.startswith("In the source songs: 56.0% of the rows were cut.")
    assert warnings(result, "many_unterminated")[0].startswith("In the source songs: 56.0%")

    header, *lines = re.search(r"\nSource .*\n.*\n.*", summarize_run(result))[0].split("\n")[1:]
    trained = sum(label != -100 for row in rows(result)[300:] for label in row["labels"])
    share = f"{trained / result.stats['trained_tokens']:.1%}"
    assert header.split()[:5] == ["Source", "Read", "Kept", "Cut", "Repeats"]
    assert lines[1].split() == ["songs", "50", "50", "56.0%", "1", share]

    sources["songs"]["gates"] = {"max_truncated_share": 0.5}
    with pytest.raises(TokenloomError, match=r"max_truncated_share of the source songs is 50\.0%"):
        refresh(sources=sources, max_length=20, gates={"max_truncated_share": 0.1})
    sources["songs"]["max_length"] = int(re.search(r"--max-length (\d+)", message)[1])
    assert not refresh(sources=sources, max_length=20).warnings


def test_a_weighted_source_with_no_rows_says_why_and_where_its_rejects_are(refresh, file):
    both = file("sums", sums(40))
    sources = {"a": {"inputs": both, "weight": 1}, "b": {"inputs": both, "weight": 1}}
    with pytest.raises(TokenloomError, match="source b has no rows left") as error:
        refresh(sources=sources, dedup=True)
    assert "Of 40 records: 40 duplicate." in str(error.value)
    lines = Path(str(error.value).rpartition("All rejects: ")[2]).read_text().splitlines()
    assert [json.loads(line)["source"] for line in lines] == ["b"] * 40


def test_sources_without_rows_and_a_replaced_where_are_warnings(refresh, file):
    records = [record | {"user": n} for n, record in enumerate(sums(20))]
    sources = {
        "all": {"inputs": file("all", records)},
        "none": {"inputs": file("none", records), "where": "user > 50"},
        "empty": {"inputs": file("empty", [])},
    }
    result = refresh(sources=sources, where="user != 13")
    filtered, empty = warnings(result, "empty_source")
    assert "none has no rows left. Of 20 records: 20 filtered." in filtered
    assert "empty has no rows, since its input holds no record" in empty
    [replaced] = warnings(result, "where_replaced")
    assert "source none" in replaced and "exclude" in replaced and "13" not in replaced


def test_a_message_about_a_field_names_only_the_sources_that_have_it(refresh, file):
    with_system = [record | {"system": "Be brief, and never guess."} for record in sums(5)]
    sources = {name: {"inputs": file(name, with_system)} for name in "ab"}
    sources["c"] = sources["a"] | {"ignore_field": "system"}
    result = refresh(sources=sources)
    assert result.warnings and all(it.startswith("In the sources a, b: ") for it in result.warnings)
    assert "system (in a); system (in b)" in summarize_run(result)


def test_overflow_and_reject_rate_of_a_source_judge_it_alone(refresh, file):
    sources = {
        "good": {"inputs": file("good", sums(10)), "max_length": 5, "overflow": "drop"},
        "rough": {"inputs": file("rough", [*sums(6), *[BROKEN] * 4]), "max_reject_rate": 0.4},
    }
    assert refresh(sources=sources, overflow="error").stats["records_kept"] == 6
    sources["rough"]["max_reject_rate"] = 0.3
    with pytest.raises(TokenloomError, match=r"^source rough: 4 of 10 records \(40.0%\)"):
        refresh(sources=sources, max_reject_rate=1)
    del sources["rough"]["max_reject_rate"]
    with pytest.raises(TokenloomError, match=r"^4 of 20 .* faulty \(4 of 10 in rough\)"):
        refresh(sources=sources)
    sources["good"]["overflow"] = "error"
    with pytest.raises(TokenloomError, match=r"^source good: .*good.jsonl, line 1: It has"):
        refresh(sources=sources)


def test_strict_accepts_an_allowed_warning_of_one_source_and_no_other(refresh, file):
    songs = [{"prompt": "Sing:", "completion": " la" * n} for n in (2, 3, 30, 40)]
    sources = {name: {"inputs": file(name, songs), "overflow": "drop"} for name in ("old", "new")}
    options = {"sources": sources, "max_length": 20, "strict": True}
    with pytest.raises(TokenloomError, match="Add --allow-warning many_too_long if"):
        refresh(**options)
    sources["old"]["allow_warning"] = "many_too_long"
    with pytest.raises(TokenloomError, match="no warning: In the source new: 50") as error:
        refresh(**options)
    assert "source old" not in str(error.value)

    result = refresh(**options, allow_warning="many_too_long")
    assert (result.stats["rows_written"], result.warnings) == (4, ())
    assert [level for level, _ in notices(result, "many_too_long")] == ["note"]
    with pytest.raises(TokenloomError, match="In the source new"):
        refresh(**options)


def test_a_gate_says_that_a_mix_samples_anew(refresh, file):
    sources = {name: {"inputs": file(name, sums(100)), "weight": 1} for name in "ab"}
    sources["a"]["gates"] = {"max_rows_change": 0.25}
    refresh(sources=sources, mix_total=50, mix_by="rows")
    file("a", sums(60))
    with pytest.raises(TokenloomError, match=r"usable records from 100 to 60 .* draws anew"):
        refresh(sources=sources, mix_total=50, mix_by="rows")


def test_a_source_can_allow_its_own_shrinking_and_repeats(refresh, file):
    allowed = {"weight": 1, "allow_warning": ["source_shrank", "records_repeated"]}
    sources = {
        "base": {"inputs": file("base", sums(20, start=50)), "weight": 1},
        "small": {"inputs": file("small", sums(20)), **allowed},
    }
    options = {"sources": sources, "mix_by": "rows", "mix_total": 20, "strict": True}
    refresh(**options)
    file("small", sums(2))
    result = refresh(**options)
    assert [level for code in allowed["allow_warning"] for level, _ in notices(result, code)] == [
        "note"
    ] * 2
    file("base", sums(9, start=50))
    with pytest.raises(TokenloomError, match="source base: the usable records fell"):
        refresh(**options)
