import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tokenloom
from tests.models import GPT2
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
