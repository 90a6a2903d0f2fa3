from collections import Counter

import pytest

import tokenloom
from tests.pipeline.running import expected_rows, sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import notices, rejects, rows, trained
from tokenloom.transforms.core.errors import TokenloomError


def stories(count):
    return [{"prompt": f"Story {n}:", "completion": " la" * (1 + n % 23)} for n in range(count)]


@pytest.fixture
def sources(tmp_path):
    files = {
        "sums": write_jsonl(tmp_path / "sums.jsonl", sums(400)),
        "stories": write_jsonl(tmp_path / "stories.jsonl", stories(900)),
        "more": write_jsonl(tmp_path / "more.jsonl", sums(50, start=1000)),
    }
    return lambda **shares: {
        name: {"inputs": files[name], **share} for name, share in shares.items()
    }


def of_source(rows, name):
    return [row for row in rows if row["source"] == name]


def test_shares_are_of_trained_tokens_and_the_statistics_count_what_was_written(run, sources, gpt2):
    mix = sources(sums={"weight": 3}, stories={"weight": 1})
    result = run(sources=mix, provenance=True, shuffle=True, unit_size=20_000)
    written, stats = rows(result), result.stats

    reference = {
        "sums": expected_rows(gpt2, sums(400)),
        "stories": expected_rows(gpt2, stories(900)),
    }
    for row in written:
        assert reference[row["source"]][row["line"] - 1].items() <= row.items()
    assert trained(written) == pytest.approx(sum(map(trained, reference.values())), rel=0.002)
    for name, share in (("sums", 0.75), ("stories", 0.25)):
        own, counts = of_source(written, name), stats["sources"][name]
        assert counts["asked_share"] == pytest.approx(share, abs=1e-4)
        assert counts["achieved_share"] == trained(own) / trained(written)
        assert counts["achieved_share"] == pytest.approx(share, rel=0.01)
        assert (counts["rows_written"], counts["trained_tokens"]) == (len(own), trained(own))
        copies = Counter(row["line"] for row in own)
        assert counts["records_kept"] == len(copies)
        assert max(copies.values()) - min(copies.values()) <= 1

    lengths = Counter(str(len(row["input_ids"])) for row in written)
    assert stats["lengths"]["after"]["histogram"] == lengths
    assert stats["tokens"] == sum(len(row["input_ids"]) for row in written)
    kept = {(row["file"], row["line"]) for row in written}
    left_out = {(reject["file"], reject["line"]) for reject in rejects(result)}
    assert stats["rejected"] == {"sampled_out": len(left_out)}
    assert (len(kept), len(kept | left_out)) == (stats["records_kept"], stats["records_read"])
    assert len(kept) + len(left_out) == 1300
    sizes = [shard["rows"] for shard in result.manifest["shards"]]
    assert len(sizes) > 3 and max(sizes) - min(sizes) <= 1
    assert 0 < len(of_source(written[:300], "stories")) < 100
    most = max(Counter(row["line"] for row in of_source(written, "sums")).values())
    [(level, message)] = notices(result, "records_repeated")
    assert most > 4 and level == "warning"
    assert "source sums" in message and f"up to {most} times" in message


def test_a_new_weight_or_seed_tokenizes_nothing_and_a_new_source_only_itself(run, sources, engine):
    options = {"provenance": True, "mix_by": "rows", "shuffle": True}
    first = rows(run(sources=sources(sums={"budget": 100}, stories={}), **options))
    assert (len(of_source(first, "sums")), len(of_source(first, "stories"))) == (100, 900)

    raised = rows(run(sources=sources(sums={"budget": 150}, stories={}), **options))
    assert "Tokenizing" not in engine.titles
    lines = [{row["line"] for row in of_source(each, "sums")} for each in (first, raised)]
    assert lines[0] < lines[1]

    reseeded = rows(run(sources=sources(sums={"budget": 150}, stories={}), seed=1, **options))
    assert "Tokenizing" not in engine.titles
    assert {row["line"] for row in of_source(reseeded, "sums")} != lines[1]
    assert of_source(reseeded, "stories") != of_source(raised, "stories")

    added = run(sources=sources(more={}, sums={"budget": 150}, stories={}), seed=1, **options)
    assert (added.units, added.units_reused) == (3, 2)
    assert {row["line"] for row in of_source(rows(added), "sums")} == {
        row["line"] for row in of_source(reseeded, "sums")
    }


def test_every_step_together_gives_the_same_rows_for_any_workers_and_unit_size(run, tmp_path):
    copies = [{**story, "completion": story["completion"] + "!"} for story in stories(200)]
    first = write_jsonl(tmp_path / "a.jsonl", [*sums(300), *stories(300), {"no": "layout"}])
    second = write_jsonl(tmp_path / "b.jsonl", [*sums(300, start=200), *copies])
    options = {
        "sources": {"a": {"inputs": first, "weight": 1}, "b": {"inputs": second, "weight": 2}},
        "decontaminate": write_jsonl(tmp_path / "test.jsonl", [{"question": "story 7"}]),
        "near_dedup": 0.8,
        "validation_fraction": 0.1,
        "max_length": 64,
        **dict.fromkeys(("dedup", "shuffle", "pack", "provenance"), True),
    }
    one = run(**options)
    many = run(**options, output=tmp_path / "many", workers=3, unit_size=4000)
    assert many.units > 10
    assert set(one.stats["rejected"]) == {
        *("unknown_layout", "contaminated", "duplicate", "near_duplicate", "sampled_out")
    }
    assert one.stats == many.stats
    assert one.manifest["shards"] == many.manifest["shards"]
    assert rejects(one) == rejects(many)
    places = [(reject["file"], reject["line"]) for reject in rejects(one)]
    assert places == sorted(set(places))


def test_unshuffled_a_small_source_is_repeated_pass_after_pass(run, sources):
    mix = sources(more={"budget": 5020}, sums={"weight": 0}, stories={"budget": 900})
    result = run(sources=mix, mix_by="rows", provenance=True, unit_size=1500)
    lines = [row["line"] for row in rows(result)]
    assert lines[:5000] == list(range(1, 51)) * 100
    assert lines[5000:5020] == sorted(set(lines[5000:5020]))
    assert lines[5020:] == list(range(1, 901))
    assert result.stats["rejected"] == {"sampled_out": 400}
    [(level, message)] = notices(result, "records_repeated")
    assert level == "warning"
    assert message.startswith("The source more is too small for 5,020 rows, so its records are")
    assert "used up to 101 times each" in message


def test_a_record_of_several_rows_is_kept_or_left_out_whole(run, tmp_path):
    documents = [{"text": f"Page {n % 40}." + " la" * 15} for n in range(50)]
    file = write_jsonl(tmp_path / "a.jsonl", documents)
    options = {"dedup": True, "validation_fraction": 0.3, "provenance": True, "max_length": 8}
    result = run(file, mix_total=30, mix_by="rows", **options)
    train, validation = (
        Counter(r["line"] for r in rows(result, s)) for s in result.stats["splits"]
    )
    assert {*train.values(), *validation.values()} == {3}
    assert len(train) == 10 and not train.keys() & validation.keys()
    assert result.stats["rejected"] == {"duplicate": 10, "sampled_out": 30 - len(validation)}


def test_a_source_that_has_nothing_left_cannot_fill_its_share(run, sources, tmp_path):
    again = {"inputs": tmp_path / "sums.jsonl", "weight": 1}
    with pytest.raises(TokenloomError, match=r"^The source again has no rows left"):
        run(sources={**sources(sums={"weight": 1}), "again": again}, dedup=True, workers=1)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_a_refresh_keeps_each_prompt_on_its_side_and_is_idle_without_a_change(
    run, tmp_path, engine
):
    file = write_jsonl(tmp_path / "a.jsonl", sums(300))
    options = {"command": tokenloom.refresh, "validation_fraction": 0.2, "shuffle": True}
    first = run(file, **options)
    assert not run(file, **options).changed and not engine.titles

    write_jsonl(file, [*sums(100, start=500), *sums(300)])
    second = run(file, seed=9, **options)
    for split in ("train", "validation"):
        old, new = ({tuple(r["input_ids"]) for r in rows(each, split)} for each in (first, second))
        assert old < new
    assert 60 < len(rows(second, "validation")) < 100


def test_a_repeated_chat_counts_each_time_among_the_templated_rows(run, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"instruction": "Hi.", "output": "Hello."}])
    stats = run(source, mix_by="rows", mix_total=3).stats
    assert (stats["records_kept"], stats["rows_written"], stats["templated"]) == (1, 3, 3)
