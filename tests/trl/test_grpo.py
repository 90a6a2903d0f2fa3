"""TRL's GRPOTrainer on an output of `--task prompt`."""

import torch
import trl
from datasets import load_dataset

import tokenloom
from tests.models import SMOL
from tests.pipeline.running import ROOT
from tests.training import arguments, tiny, tokenizer_of
from tokenloom.pipeline.cli import main


def test_it_takes_a_step_on_our_ids_with_the_carried_ground_truth(tmp_path):
    tokenloom.run(
        ROOT / "examples/cookbook/math.jsonl",
        task="prompt",
        system="Think.",
        set={"solution": '{{ answer.split("####")[-1] | trim }}'},
        carry="solution",
        max_length=32,
        tokenizer=SMOL,
        output=tmp_path / "out",
    )
    assert main(["verify", str(tmp_path / "out"), "--tokenizer", SMOL]) == 0
    rows = load_dataset(str(tmp_path / "out"), split="train", cache_dir=tmp_path)
    truths, prompts = {}, set()

    def reward(prompts, completions, solution, **_):
        truths.update(zip(solution, prompts, strict=True))
        return [float(number % 2) for number in range(len(completions))]

    model = tiny(vocab_size=len(tokenizer_of(SMOL)))
    before, generate = model.lm_head.weight.detach().clone(), model.generate

    def spy(**inputs):
        pairs = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        prompts.update(tuple(ids[mask.bool()].tolist()) for ids, mask in pairs)
        return generate(**inputs)

    model.generate = spy
    sizes = {"per_device_train_batch_size": 8, "num_generations": 2, "max_completion_length": 4}
    args = arguments(trl.GRPOConfig, tmp_path, max_steps=1, **sizes)
    trl.GRPOTrainer(model, reward, args, rows, processing_class=tokenizer_of(SMOL)).train()
    assert truths == dict(zip(["15", "9", "42", "84"], rows["prompt"], strict=True))
    assert prompts == set(map(tuple, rows["input_ids"]))
    assert max(map(len, prompts)) == 32
    assert not torch.equal(model.lm_head.weight, before)
