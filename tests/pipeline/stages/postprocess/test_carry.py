import json

import pytest

from tests.models import SMOL
from tests.pipeline.running import sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import chat, notices, rejects, rows
from tokenloom.transforms.core.errors import TokenloomError


def test_carried_fields_follow_their_records_and_keep_a_type_that_all_agree_on(run, tmp_path):
    extras = [
        {"id": 1, "score": 1, "tag": "007", "meta": {"by": "Al"}, "line": "x", "ok": True},
        {"id": 2, "completion": ""},
        {"id": 2**60, "score": 0.5, "tag": [1, "é"], "meta": {}, "ok": False},
        {"id": 4, "tag": 7},
    ]
    records = [json.dumps(record | extra) for record, extra in zip(sums(4), extras, strict=True)]
    file = tmp_path / "a.jsonl"
    file.write_text("{}\n{}\n{}{}\n".format(*records))
    options = {"provenance": True, "max_reject_rate": 1, "unit_size": 150}
    result = run(file, carry=["id", "score", "tag", "meta.by", "line", "ok"], **options)
    assert result.units > 1
    names = ("line", "id", "score", "tag", "meta.by", "carried_line", "ok")
    assert [tuple(row[name] for name in names) for row in rows(result)] == [
        (1, 1, 1.0, "007", "Al", "x", True),
        (3, 2**60, 0.5, '[1,"é"]', None, None, False),
        (3, 4, None, "7", None, None, None),
    ]
    assert result.stats["unused_fields"] == ["meta"]
    with pytest.raises(TokenloomError, match=r'"scor" to carry\. Did you mean score\?'):
        run(file, carry="scor", **options)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-20], lambda data: data.replace(b"id", b"di")],
    ids=["emptied", "cut", "altered"],
)
def test_a_damaged_sidecar_is_made_again_with_a_note(run, tmp_path, engine, damage):
    records = [record | {"id": n} for n, record in enumerate(sums(5))]
    file = write_jsonl(tmp_path / "a.jsonl", records)
    run(file, carry="id")
    [sidecar] = tmp_path.glob("out/.tokenloom/units/*.carried-*")
    sidecar.write_bytes(damage(sidecar.read_bytes()))

    result = run(file, carry="id", provenance=True)
    assert [row["id"] for row in rows(result)] == [0, 1, 2, 3, 4]
    assert engine.titles == ["Scanning the text", "Selecting rows", "Writing shards"]
    [(level, message)] = notices(result, "work_redone")
    assert level == "note" and sidecar.name in message


def test_a_chat_prompt_keeps_its_ground_truth_through_every_step(run, tmp_path):
    records = [chat(f"{n} + {n}?", "Hm.") | {"truth": 2 * n} for n in range(20)]
    options = {"dedup": True, "shuffle": True, "limit": 12, "validation_fraction": 0.2}
    file = write_jsonl(tmp_path / "a.jsonl", records * 2)
    result = run(file, tokenizer=SMOL, task="prompt", carry="truth", **options)
    assert len(rows(result)) == 12
    for row in rows(result) + rows(result, "validation"):
        assert list(row) == ["input_ids", "attention_mask", "prompt", "truth"]
        assert row["prompt"] == records[row["truth"] // 2]["messages"][:1]


def test_a_text_prompt_is_padded_on_the_left(run, tmp_path, gpt2):
    file = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "Count:", "completion": " one"}])
    result = run(file, task="prompt", carry="completion", pad_to_max_length=True, max_length=4)
    eos = gpt2.eos_token_id
    assert rows(result) == [
        {
            "input_ids": [eos, eos, *gpt2("Count:").input_ids],
            "attention_mask": [0, 0, 1, 1],
            "prompt": "Count:",
            "completion": " one",
        }
    ]


def test_the_pairs_of_scored_candidates_are_one_record_with_one_carried_value(run, tmp_path):
    answers = {"responses": [" a", " b", " c"], "scores": [3, 2, 1]}
    records = [{"prompt": f"Pick {n % 6}:", "id": n, **answers} for n in range(8)]
    file = write_jsonl(tmp_path / "a.jsonl", records)
    result = run(file, pairs="all", dedup=True, limit=4, carry="id", provenance=True)
    found = [(row["id"], row["line"]) for row in rows(result)]
    assert found == [(id, id + 1) for id, _ in sorted(set(found)) for _ in range(3)]
    assert (len(found), result.stats["rejected"]) == (12, {"duplicate": 2, "sampled_out": 2})


def test_the_filters_and_carry_see_the_records_as_they_were_shaped(run, tmp_path, gpt2):
    def both_ways(record):
        return [record, {"a": record["b"], "b": record["a"]}]

    file = write_jsonl(tmp_path / "a.jsonl", [{"a": 1, "b": 2}, {"a": 0, "b": 3}, {"a": 4, "b": 5}])
    result = run(
        file,
        map=both_ways,
        where="a > 0",
        set={"prompt": "{{ a }} less {{ b }} is", "completion": " {{ a - b }}"},
        decontaminate=write_jsonl(tmp_path / "test.jsonl", [{"question": "5 less 4 is"}]),
        carry=["a", "completion"],
    )
    assert [(gpt2.decode(r["input_ids"][:-1]), r["a"], r["completion"]) for r in rows(result)] == [
        (f"{a} less {b} is {a - b}", a, f" {a - b}") for a, b in [(1, 2), (2, 1), (3, 0), (4, 5)]
    ]
    assert [(it["line"], it["reason"]) for it in rejects(result)] == [
        (2, "filtered"),
        (3, "contaminated"),
    ]


def test_nothing_inside_a_carried_field_is_reported_as_unused(run, tmp_path):
    extras = {"meta": {"weight": 2}, "metal": "tin"}
    file = write_jsonl(tmp_path / "a.jsonl", [record | extras for record in sums(2)])
    assert run(file, carry="meta").stats["unused_fields"] == ["metal"]
