import json

import pytest

from benchmarks.suites import mixing_quality
from tests.models import GPT2
from tests.pipeline.running import sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import chat, rejects, rows
from tests.reference import Reference
from tokenloom.transforms.core.errors import TokenloomError


def test_duplicates_are_judged_uncut_across_layouts_and_name_the_first(run, tmp_path):
    long = " la" * 40
    first = write_jsonl(
        tmp_path / "a.jsonl",
        [
            *sums(200),
            {"instruction": "Name a fruit.", "output": "Plum.", "id": 1},
            {"prompt": "Sing:", "completion": f"{long} one"},
            {"prompt": "Sing:", "completion": f"{long} two"},
            *sums(1),
        ],
    )
    second = write_jsonl(
        tmp_path / "b.jsonl",
        [chat("Name a fruit.", "plum."), *[chat("Name a fruit.", "Plum.")] * 2],
    )
    result = run([first, second], dedup=True, provenance=True, max_length=32, unit_size=3000)
    assert [(r["file"], r["line"], r["reason"], r["detail"]) for r in rejects(result)] == [
        (str(first), 204, "duplicate", f"It is the same as {first}, line 1."),
        (str(second), 2, "duplicate", f"It is the same as {first}, line 201."),
        (str(second), 3, "duplicate", f"It is the same as {first}, line 201."),
    ]
    assert [row["line"] for row in rows(result)] == [*range(1, 204), 1]
    assert rows(result)[201]["input_ids"] == rows(result)[202]["input_ids"]


def test_only_the_shards_that_lose_a_row_are_written_again(run, tmp_path, engine):
    records = sums(300)
    file = write_jsonl(tmp_path / "a.jsonl", [*records[:150], records[3], *records[150:]])
    plain = run(file, unit_size=2000, output=tmp_path / "plain")
    own = [shard["sha256"] for shard in plain.manifest["shards"]]
    result = run(file, unit_size=2000, dedup=True)
    assert rows(result) == Reference(GPT2, "sft").table(records)
    assert (
        len({shard["sha256"] for shard in result.manifest["shards"]} & {*own}) == len(own) - 1 > 3
    )
    assert not run(file, unit_size=2000, dedup=True).changed

    result = run(write_jsonl(file, records), unit_size=2000, dedup=True)
    assert engine.titles == ["Tokenizing", "Selecting rows"]
    assert rows(result) == Reference(GPT2, "sft").table(records)
    assert not [note for note in result.notes if "Redid" in note]


def test_two_files_with_the_same_bytes_are_two_places(run, tmp_path):
    files = [write_jsonl(tmp_path / name, sums(5)) for name in ("a.jsonl", "b.jsonl")]
    result = run(files, dedup=True, provenance=True)
    assert [row["file"] for row in rows(result)] == [str(files[0])] * 5
    assert [reject["file"] for reject in rejects(result)] == [str(files[1])] * 5


def test_overlaps_are_found_once_and_again_when_the_evaluation_set_changes(run, tmp_path, engine):
    questions = [
        "What is the capital of Peru?",
        "Name a fruit.",
        "Who wrote Emma and in what year?",
    ]
    file = write_jsonl(tmp_path / "a.jsonl", [chat(f"Q:{q.upper()}", "Hm.") for q in questions])
    test = write_jsonl(tmp_path / "test.jsonl", [{"question": "Why?"}, {"question": questions[0]}])
    [reject] = rejects(run(file, decontaminate=test))
    assert (reject["line"], reject["reason"]) == (1, "contaminated")
    assert reject["detail"] == f"It holds the whole question of {test}, line 2."

    run(file, decontaminate=test, shuffle=True)
    assert engine.titles == ["Selecting rows", "Writing shards"]

    write_jsonl(test, [{"question": questions[2]}])
    assert [reject["line"] for reject in rejects(run(file, decontaminate=test, shuffle=True))] == [
        3
    ]
    assert "Tokenizing" not in engine.titles
    assert len(list(tmp_path.glob("out/.tokenloom/units/*.overlaps-*"))) == 1

    with pytest.raises(TokenloomError, match=r"No record of 3 gave a row.*a\.jsonl, line 1"):
        run(file, decontaminate=file)
    test.write_text('{"question": "Why?"}\n{"question": "Who\n{"question": "How?"}\n')
    with pytest.raises(TokenloomError, match=r"test\.jsonl, line 2: .*Mend"):
        run(file, decontaminate=test)
    write_jsonl(test, [{"id": 1}])
    with pytest.raises(TokenloomError, match=r"test\.jsonl has no text"):
        run(file, decontaminate=test)


def test_every_planted_gsm8k_question_is_caught_and_few_others_go(run, data, tmp_path):
    records, plants = mixing_quality.planted_questions(data, every=4)
    file = write_jsonl(tmp_path / "a.jsonl", records)
    gone = {r["line"] for r in rejects(run(file, decontaminate=data / "gsm8k_test.jsonl"))}
    assert len(plants) > 300 and plants.keys() <= gone
    assert len(gone - plants.keys()) <= 10


def test_near_duplicates_go_and_records_that_only_share_a_system_turn_stay(run, data, tmp_path):
    lines = (data / "gsm8k_train.jsonl").read_text().split("\n")[:300]
    problems = [json.loads(line) for line in lines]
    system_turn = " ".join(problem["question"] for problem in problems[:15])
    originals = [chat(p["question"], p["answer"], system=system_turn) for p in problems[:100]]
    originals += [chat(p["question"], p["answer"]) for p in problems[100:]]
    edited = [chat(f"Please: {p['question'].upper()}", p["answer"]) for p in problems]
    wordless = [chat("?", "!"), chat("??", "...")]
    file = write_jsonl(tmp_path / "a.jsonl", originals + edited + wordless)
    found = rejects(run(file, near_dedup=0.8, unit_size=200_000, max_length=2048))
    assert [reject["line"] for reject in found] == list(range(301, 601))
    for reject in found:
        assert reject["reason"] == "near_duplicate"
        assert reject["detail"].endswith(f"% like {file}, line {reject['line'] - 300}.")


def test_a_contaminated_record_that_gave_no_row_is_rejected_once(run, tmp_path):
    asked = {"prompt": "Name a stone fruit:", "completion": " plum"}
    long = asked | {"completion": " plum" * 40}
    clean = {"prompt": "Say hi:", "completion": " hi"}
    source = write_jsonl(tmp_path / "in.jsonl", [long, clean, asked, long])
    evaluation = write_jsonl(tmp_path / "evaluation.jsonl", [{"question": asked["prompt"]}])
    result = run(source, decontaminate=evaluation, max_length=16, overflow="drop")
    assert (result.stats["records_read"], result.stats["records_kept"]) == (4, 1)
    found = [(reject["line"], reject["reason"]) for reject in rejects(result)]
    assert found == [(1, "too_long"), (3, "contaminated"), (4, "too_long")]


def test_tiny_items_remove_little_and_a_common_phrase_is_warned_of(run, tmp_path):
    stem = "Which of the following statements is true?"
    items = ["-4 + (-3)=", "Neural networks:", stem, "What is the capital of Peru?"]
    mmlu = write_jsonl(tmp_path / "mmlu.jsonl", [{"question": it, "answer": 1} for it in items])
    other = write_jsonl(tmp_path / "other.jsonl", [{"question": "Why?"}])
    clean = [chat(f"Do neural networks know {n} + 4 - 3?", "They may.") for n in range(20)]
    leaks = [chat("Neural networks:", "A."), chat(f"Quiz: {items[3]}", "Lima.")]
    quizzes = [chat(f"{stem} {n} is odd, or it is even.", "One is.") for n in range(9)]
    sources = {
        "lessons": {"inputs": str(write_jsonl(tmp_path / "a.jsonl", clean + leaks))},
        "quizzes": {"inputs": str(write_jsonl(tmp_path / "b.jsonl", quizzes + clean[:1]))},
    }
    result = run([], sources=sources, decontaminate=[mmlu, other])
    assert result.stats["rejected"] == {"contaminated": 11}
    assert rejects(result)[0]["detail"] == f"It has the same prompt as {mmlu}, line 2."
    said = {it["code"]: it["message"] for it in result.stats["notices"]}
    assert said["decontaminated"].endswith(f"11 records: 11 for {mmlu}, 0 for {other}.")
    assert f"{mmlu}, line 3 (9). They are in the source quizzes." in said["few_items_remove_most"]


@pytest.mark.parametrize("form", ["alpaca", "qa"])
def test_a_prompt_format_does_not_hide_a_short_question(form, run, tmp_path):
    records = [{"instruction": it, "output": "So."} for it in ("Why so?", "Why?", "Why not?")]
    items = write_jsonl(tmp_path / "items.jsonl", [{"question": "why"}])
    result = run(
        write_jsonl(tmp_path / "a.jsonl", records), prompt_format=form, decontaminate=items
    )
    assert [(it["line"], it["reason"]) for it in rejects(result)] == [(2, "contaminated")]
