import json

import pytest

from benchmarks.suites import mixing_quality
from tests.pipeline.running import sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import chat, rejects, rows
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


def test_two_files_with_the_same_bytes_are_two_places(run, tmp_path):
    files = [write_jsonl(tmp_path / name, sums(5)) for name in ("a.jsonl", "b.jsonl")]
    result = run(files, dedup=True, provenance=True)
    assert [row["file"] for row in rows(result)] == [str(files[0])] * 5
    assert [reject["file"] for reject in rejects(result)] == [str(files[1])] * 5


def test_overlaps_are_found_once_and_again_when_the_evaluation_set_changes(run, tmp_path, engine):
    questions = ["What is the capital of Peru?", "Name a fruit.", "Who wrote Emma?"]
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
