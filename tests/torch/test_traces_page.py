import math
import os
import subprocess
import sys
from pathlib import Path

from tests.models import SMOL
from tests.test_docs import ROOT, blocks
from tests.training import tiny


def test_the_page_goes_from_the_raw_traces_to_a_trained_step(
    samples, tmp_path, monkeypatch, capsys
):
    (_, command, _), (_, training, _) = blocks(ROOT / "docs/tokens/traces.md")
    (tmp_path / "gpt-4o-airline.json").symlink_to(samples / "tau_airline.json")
    monkeypatch.chdir(tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    summary = subprocess.check_output(["bash", "-euc", command], env=os.environ | {"PATH": path})
    assert b"Wrote 84 rows" in summary
    tiny("llama", "CausalLM", vocab_size=49152).save_pretrained("tiny")

    exec(training.replace(SMOL, "tiny"), {})

    # An untrained model guesses evenly, and each trained token has a weight of 1 or 2.
    loss = float(capsys.readouterr().out.splitlines()[-1])
    assert 0.99 < loss / math.log(49154) < 2
