"""The summary that closes a run, and its warnings."""

import json
import re

import msgspec
import pytest

from tests.models import GPT2
from tests.pipeline.outputs import PLAIN, chat
from tests.pipeline.running import write_jsonl
from tokenloom.pipeline.notices.of_output import notices_of_output
from tokenloom.pipeline.output.folder import Output
from tokenloom.pipeline.output.manifest import Lengths


def test_the_summary_says_what_was_made_and_what_was_decided(cli, tmp_path):
    rendered = {"messages": chat("### Instruction:\nHi.\n\n### Response:\n", "Hello."), "id": 1}
    files = {"sums": PLAIN, "chats": [rendered] * 20}
    sources = {
        name: {"inputs": str(write_jsonl(tmp_path / f"{name}.jsonl", records)), "weight": weight}
        for (name, records), weight in zip(files.items(), (3, 1), strict=True)
    }
    recipe = {"tokenizer": GPT2, "output": str(tmp_path / "out"), "sources": sources}
    (tmp_path / "r.yaml").write_text(json.dumps(recipe | {"mix_by": "rows"}))
    line = ["run", "--recipe", tmp_path / "r.yaml", "--pack", "--validation-fraction", "0.2"]
    status, out = cli(*line, "--max-length", 2048)
    assert status == 0, out
    for expected in (
        r"^Wrote \d+ rows to ",
        r"Rows +\d+: \d+ train, \d+ validation",
        r"Packing +\d+ examples fill [\d.]+% of the rows",
        r"\nsums +20 +20 +0% +2 +7\d\.\d%.*\nchats +20 .* 2\d\.\d%.*\nShares are of rows",
        r"Unused fields +id",
        r"Note +The tokenizer has no chat template",
        r"Note +The tokenizer has no pad token",
        r"Warning +The max length 2,048 is past the model's 1,024",
        r"Warning +In the source chats: The chat template is applied twice",
        r"Report +.*out/report.html",
    ):
        assert re.search(expected, out), out
    assert "nothing changed" in cli(*line, "--max-length", 2048)[1]
    assert cli("verify", tmp_path / "out")[0] == 0


@pytest.mark.parametrize("name", ["plain", "chats"])
def test_the_built_in_template_is_not_named_where_it_was_not_used(cli, made, name):
    assert "built-in" not in cli("stats", made(name))[1]


@pytest.mark.parametrize(
    ("figure", "harmless", "harmful", "remedy"),
    [
        ("truncated", 10, 11, "--max-length 40 "),
        ("unterminated", 5, 6, "--overflow terminate"),
        ("unknown_tokens", 40, 41, "--tokenizer"),
        ("templated_twice", 0, 1, "prompt and completion"),
        ("rejected", {"too_long": 10}, {"too_long": 11}, "Raise --max-length"),
        ("chosen_longer", 80, 81, "shorter one wins"),
        ("labels", {"a": 99, "b": 1}, {"a": 100}, "--column label=FIELD"),
    ],
)
def test_a_warning_begins_at_its_threshold_and_has_a_remedy(
    made, figure, harmless, harmful, remedy
):
    output = Output.open(made("pairs"))
    lengths = dict.fromkeys(("before", "after"), Lengths.of({40: 100}))
    sound = type(output.stats())(records_read=100, tokens=4000, lengths=lengths)

    def warnings(value):
        notices = notices_of_output(
            output.manifest, msgspec.structs.replace(sound, **{figure: value})
        )
        return [notice.message for notice in notices if notice.level == "warning"]

    assert warnings(harmless) == []
    (warning,) = warnings(harmful)
    assert remedy in warning
