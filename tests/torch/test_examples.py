import re
import runpy
from pathlib import Path

import pytest

from benchmarks.suites.loading import compare
from tests.models import BERT, SMOL
from tests.training import tiny, tokenizer_of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "tokenizer", "family", "head", "printed"),
    [
        ("train_sft.py", SMOL, "llama", "CausalLM", r"'train_loss': '?\d"),
        ("train_dpo.py", SMOL, "llama", "CausalLM", r"'train_loss': '?\d"),
        ("train_spam.py", BERT, "bert", "SequenceClassification", r"\d of [1-9]\d* held-out"),
    ],
)
def test_an_example_trains(script, tokenizer, family, head, printed, tmp_path, monkeypatch, capsys):
    texts = [(EXAMPLES / name).read_text() for name in ("sft.jsonl", "pairs.jsonl", "spam.csv")]
    # A model's time goes with its vocabulary.
    smaller = tokenizer_of(tokenizer).train_new_from_iterator(texts, 1000, show_progress=False)
    smaller.save_pretrained(tmp_path / "model")
    tiny(family, head, vocab_size=len(smaller)).save_pretrained(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script, str(tmp_path / "model")])

    runpy.run_path(str(EXAMPLES / script), run_name="__main__")

    assert re.search(printed, capsys.readouterr().out)


@pytest.mark.parametrize("kind", ["preference", "classify"])
def test_the_loading_benchmark_gets_the_same_batches_from_both_sides(made, kind):
    assert compare(made(kind), batch_size=3, batches=2, rounds=1).ratio > 0
