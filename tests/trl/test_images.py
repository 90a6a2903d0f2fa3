"""The trainers score answers about images as the model does with its own processor."""

import pytest
import torch
import trl

import tokenloom
from tests.training import arguments, losses
from tests.vision import (
    picture,
    processor_of,
    record_of,
    reference,
    tiny_model,
    vision_folder,  # noqa: F401
)
from tokenloom.torch import TokenDataset
from tokenloom.trl import DPOTrainer, KTOTrainer

FAMILY = "qwen2_5_vl"
QUESTIONS = [[picture(150, 100, 1), "One?"], ["Only words?"], ["Two?", picture(60, 90, 2)]]


def log_probability(model, question, answer):
    processor = processor_of(FAMILY, small=True)
    inputs = reference(processor, question, answer)
    start = reference(processor, question, add_generation_prompt=True)["input_ids"].shape[1]
    with torch.no_grad():
        each = model(**inputs).logits[0, :-1].log_softmax(-1).gather(1, inputs["input_ids"].T[1:])
    # The line break after the answer's end is not trained.
    return float(each[start - 1 : -1].sum())


@pytest.mark.parametrize(
    ("kind", "config", "fields"),
    [
        (DPOTrainer, trl.DPOConfig, {"chosen": "Yes.", "rejected": "Not at all."}),
        (KTOTrainer, trl.KTOConfig, {"completion": "Yes.", "label": True}),
    ],
)
def test_the_logged_log_probabilities(kind, config, fields, vision_folder, tmp_path):  # noqa: F811
    records = [{"prompt": record_of([it])["messages"], **fields} for it in QUESTIONS]
    tokenloom.run(records, tokenizer=vision_folder(FAMILY), output=tmp_path / "out")
    model, dataset = tiny_model(FAMILY), TokenDataset(tmp_path / "out")
    expected = sum(log_probability(model, it, "Yes.") for it in QUESTIONS) / len(QUESTIONS)
    settings = {
        "ref_model": tiny_model(FAMILY),
        "args": arguments(config, tmp_path, per_device_train_batch_size=3),
        "processing_class": processor_of(FAMILY, small=True),
    }

    losses(trainer := kind(model, train_dataset=dataset, **settings))

    assert trainer.state.log_history[0]["logps/chosen"] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(tokenloom.UsageError, match="TokenDataset"):
        kind(model, train_dataset=dataset.to_datasets(), **settings)
