"""Run by .ci/check-trainers: other projects' trainers take a step on our rows, as examples/ says.

All rows are one batch, so what a trainer logs must be what a plain loop over them gives.
"""

# ruff: noqa: F811

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.servers import python_of
from tests.training import SMALL, made, records, small, stored, tokenizer_of  # noqa: F401

EXAMPLES = Path(__file__).parents[1] / "examples/trainers"
ONE_STEP = {"max_steps": 1, "logging_steps": 1, "save_steps": 1, "bf16": False}
OFFLINE = {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled"}


def call(environment, *line, folder):
    programs = python_of(environment).parent
    variables = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"} | OFFLINE
    variables["HF_DATASETS_CACHE"] = str(folder / "cache")
    subprocess.run([programs / line[0], *line[1:]], env=variables, cwd=folder, check=True)


@pytest.fixture
def train(tmp_path):
    """Runs a trainer where its example looks for `out/rows`, and gives its first log entry."""
    small().save_pretrained(tmp_path / "model")
    tokenizer_of(SMALL).save_pretrained(tmp_path / "model")

    def run(trainer, command, **settings):
        example = yaml.safe_load((EXAMPLES / f"{trainer}.yaml").read_text())
        (tmp_path / "train.yaml").write_text(yaml.safe_dump(example | ONE_STEP | settings))
        call(trainer, *command, "train.yaml", folder=tmp_path)
        state = tmp_path / "out/model/checkpoint-1/trainer_state.json"
        return json.loads(state.read_text())["log_history"][0]

    return run


@pytest.fixture
def llama_factory(train, made, tmp_path):
    def run(kind, options, **settings):
        rows = made(kind, format="arrow", profile="llama-factory", **options)
        (tmp_path / "out").mkdir()
        (tmp_path / "out/rows").symlink_to(rows)
        settings |= {"model_name_or_path": "model", "use_cpu": True, "report_to": "none"}
        settings["per_device_train_batch_size"] = len(stored(rows))
        return train("llama-factory", ("llamafactory-cli", "train"), **settings)

    return run


def log_probabilities(rows, side=""):
    """For each row, those of its trained tokens."""
    import torch

    model, found = small(), []
    for row in rows:
        ids, labels = row[f"{side}input_ids"], row[f"{side}labels"]
        scores = model(torch.tensor([ids])).logits[0].log_softmax(-1).tolist()
        found.append([scores[at][id] for at, id in enumerate(labels[1:]) if id != -100])
    return found


def loss_of(rows):
    tokens = [each for row in log_probabilities(rows) for each in row]
    return pytest.approx(-sum(tokens) / len(tokens), abs=2e-3)


def mean_sum(rows, side=""):
    return pytest.approx(sum(map(sum, log_probabilities(rows, side))) / len(rows), rel=1e-3)


def test_llama_factory_trains_sft_rows(llama_factory, made):
    assert llama_factory("sft", {})["loss"] == loss_of(stored(made("sft")))


def test_llama_factory_keeps_packed_examples_apart(llama_factory, made):
    logged = llama_factory("sft", {"pack": True, "pad_to_max_length": True}, neat_packing=True)
    assert logged["loss"] == loss_of(stored(made("sft")))


def test_llama_factory_trains_pairs(llama_factory, made):
    logged, rows = llama_factory("preference", {}, stage="dpo"), stored(made("preference"))
    for side in ("chosen", "rejected"):
        assert logged[f"logps/{side}"] == mean_sum(rows, f"{side}_")


def test_llama_factory_trains_kto_rows(llama_factory, made):
    logged, rows = llama_factory("kto", {}, stage="kto"), stored(made("kto"))
    assert logged["logps/chosen"] == mean_sum([row for row in rows if row["label"]])
    assert logged["logps/rejected"] == mean_sum([row for row in rows if not row["label"]])


def test_axolotl_trains_rows_that_were_made_in_its_own_environment(train, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(records("sft")))
    options = "--tokenizer=model", "--output=out/rows", "--max-length=96"
    call("axolotl", "tokenloom", "run", "in.json", *options, folder=tmp_path)
    rows = stored(tmp_path / "out/rows")
    settings = {"base_model": "model", "micro_batch_size": len(rows), "dataset_num_proc": 1}
    logged = train("axolotl", ("axolotl", "train", "--launcher=python"), **settings)
    assert logged["loss"] == loss_of(rows)
