"""`verify` and `preview` on outputs with splits, prompts, and the profiles that reshape rows."""

import shutil

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.outputs import PLAIN
from tests.pipeline.running import expected_rows

OPTIONS = {
    "loss-mask": {"profile": "loss-mask", "format": "arrow", "splits": {"dev_2": PLAIN[8:]}},
    "multiple": {"profile": "megatron", "pack": True, "pad_to_multiple": 8},
    "prompt": {"task": "prompt", "pad_to_max_length": True},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_output_is_whole_and_shows_the_rows_that_went_in(cli, tmp_path, gpt2, name):
    records, out = PLAIN[:8], tmp_path / "out"
    result = tokenloom.run(records, tokenizer=GPT2, output=out, max_length=64, **OPTIONS[name])
    assert cli("verify", out, "--json")[1]["problems"] == []

    expected = [(row["input_ids"], row["labels"]) for row in expected_rows(gpt2, records)]
    if name == "prompt":
        expected = [(ids[:4], [-100] * 4) for ids, _ in expected]
    shown = [
        ([it["id"] for it in real], [it["id"] if it["kind"] == "trained" else -100 for it in real])
        for row in cli("preview", out, "--rows", 8, "--json")[1]["rows"]
        for part in row["parts"].values()
        if (real := [token for token in part if token["kind"] != "padding"])
    ]
    assert sorted(shown) == sorted(expected)

    last = out / result.manifest["shards"][-1]["path"]
    shutil.copy(last, last.with_stem("copy"))
    assert [it["code"] for it in cli("verify", out, "--json")[1]["problems"]] == ["extra_shard"]
