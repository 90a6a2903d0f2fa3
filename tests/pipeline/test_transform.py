import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tokenloom
from tests.models import GPT2, SMOL
from tests.pipeline.running import expected_rows, sums


def test_a_users_pipeline_gets_rows_rejects_statistics_and_counters(gpt2):
    bad = [{"prompt": "a", "completion": " "}, {"Frage": "Wie?"}, "loose text"]
    expected = expected_rows(gpt2, sums(300))
    tokens = sum(len(row["input_ids"]) for row in expected)
    pipeline = beam.Pipeline("FnApiRunner")
    rows = pipeline | beam.Create(sums(300) + bad) | tokenloom.Tokenize(tokenizer=GPT2)
    assert_that(rows, equal_to(expected), label="rows")
    assert_that(
        rows.rejects | beam.Map(lambda reject: (reject["record"], reject["reason"])),
        equal_to(list(zip(bad, ["empty_answer", "unknown_layout", "not_an_object"], strict=True))),
        label="rejects",
    )
    assert_that(
        rows.stats | beam.Map(lambda stats: (stats["records_read"], stats["tokens"])),
        equal_to([(303, tokens)]),
        label="stats",
    )
    found = pipeline.run().metrics().query()["counters"]
    counters = {counter.key.metric.name: counter.result for counter in found}
    assert (counters["rows"], counters["tokens"], counters["rejects"]) == (300, tokens, 3)


def test_the_options_are_those_of_run():
    record = beam.Row(q="Count:", a=" one two three four five six seven eight")
    options = {
        "max_length": 6,
        "overflow": "terminate",
        "column": {"prompt": "q", "completion": "a"},
    }
    with beam.Pipeline("FnApiRunner") as pipeline:
        outputs = pipeline | beam.Create([record]) | tokenloom.Tokenize(GPT2, **options)
        ids = outputs.rows | beam.Map(lambda row: row["input_ids"])
        assert_that(ids, equal_to([[12332, 25, 530, 734, 1115, 50256]]))
    with pytest.raises(tokenloom.UsageError, match="shuffle"):
        tokenloom.Tokenize(GPT2, shuffle=True)


def test_records_are_shaped_and_rows_carry_their_fields(gpt2):
    records = [{"id": n, "meta": {"n": [n]}, "words": ["a", "b"][:n]} for n in range(3)]
    records.append({"id": 3, "words": [" "]})
    options = {
        "map": lambda it: [{**it, "word": word, "labels": word} for word in it["words"]],
        "where": "word != 'b'",
        "set": {"prompt": "{{ id }}:", "completion": " {{ word }}"},
        "carry": ["id", "meta.n", "labels"],
    }
    script = expected_rows(gpt2, [{"prompt": f"{n}:", "completion": " a"} for n in (1, 2)])
    carried = [{"id": n, "meta.n": [n], "carried_labels": "a"} for n in (1, 2)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(records) | tokenloom.Tokenize(GPT2, task="sft", **options)
        assert_that(rows, equal_to(list(map(dict.__or__, script, carried))), label="rows")
        reasons = rows.rejects | beam.Map(lambda it: (it["record"]["id"], it["reason"]))
        assert_that(reasons, equal_to([(0, "filtered"), (2, "filtered"), (3, "empty_answer")]))


def test_prompts_can_be_text_and_chats_in_one_collection():
    chat = [{"role": "user", "content": "Hi."}]
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = pipeline | beam.Create([{"prompt": "Once"}, {"prompt": chat}])
        rows = records | tokenloom.Tokenize(SMOL, task="prompt", encoder="reference")
        assert_that(rows | beam.Map(lambda row: [row["prompt"]]), equal_to([["Once"], [chat]]))
