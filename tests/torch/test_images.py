"""Batches with images are the processor's own, and packed examples are as they are alone."""

import re
import runpy

import datasets
import pytest
import torch
from transformers import Trainer, TrainingArguments

import tokenloom
from tests.pipeline.running import ROOT
from tests.training import arguments, losses
from tests.vision import (
    FAMILIES,
    OTHER,
    as_parts,
    picture,
    processor_of,
    record_of,
    reference,
    tiny_model,
    vision_folder,  # noqa: F401
)
from tokenloom.torch import Collator, TokenDataset, TokenStream, _images
from tokenloom.torch._ranks import Ranks

A, B, C = picture(150, 100, 1), picture(60, 130, 2, "JPEG"), picture(80, 80, 3)
CHATS = [
    ([A, "One?"], "Yes."),
    ("Only words?", "Only words."),
    (["Is", B, "like", C], "No.", [A, "And?"], "So."),
]


@pytest.fixture
def output_of(vision_folder, tmp_path_factory):  # noqa: F811
    def output_of(family, **options):
        folder = tmp_path_factory.getbasetemp() / re.sub(r"\W", "", f"images{family}{options}")
        if not folder.exists():
            records = list(map(record_of, CHATS))
            tokenloom.run(records, tokenizer=vision_folder(family), output=folder, **options)
        return folder

    return output_of


def hidden(model, batch):
    with torch.no_grad():
        inputs = {name: value for name, value in batch.items() if name != "labels"}
        return model(**inputs, output_hidden_states=True).hidden_states[-1]


def alone(family, model):
    return [hidden(model, reference(processor_of(family, small=True), *it))[0] for it in CHATS]


def packed(rows, *groups):
    """Rows with these examples, so that one run serves every way to pack."""
    return [
        {name: torch.cat([rows[at][name] for at in group]) for name in ("input_ids", "labels")}
        | {"seq_lengths": [len(rows[at]["input_ids"]) for at in group]}
        | {"images": [image for at in group for image in rows[at]["images"]]}
        for group in groups
    ]


@pytest.mark.parametrize("family", [*FAMILIES, OTHER])
def test_a_batch_is_the_processors_own(family, output_of):
    output, processor = output_of(family), processor_of(family, small=True)
    batch = Collator.from_output(output)(list(TokenDataset(output)))
    expected = processor.apply_chat_template(
        [as_parts(*chat) for chat in CHATS],
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": True, "padding_side": "right"},
    )
    assert batch.keys() == {*expected, "labels"}
    for name, value in expected.items():
        assert torch.equal(batch[name], value), name


@pytest.mark.parametrize("family", [it for it in FAMILIES if it != "gemma3"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_packed_example_has_the_hidden_states_that_it_has_alone(family, attention, output_of):
    output, model = output_of(family), tiny_model(family, attention)
    rows, expected = list(TokenDataset(output)), alone(family, model)
    Collator.from_output(output, flatten=attention == "eager").check_packing(model)
    for groups, options in [
        (((0, 1, 2), (1, 0)), {}),
        (((2, 0), (1,)), {"padding_side": "left"}),
        (((1, 2), (0,)), {"flatten": True}),
        (((1, 1),), {}),
    ]:
        batch = Collator.from_output(output, **options)(packed(rows, *groups))
        states = hidden(model, batch)[batch["input_ids"] != model.config.text_config.pad_token_id]
        together = torch.cat([expected[at] for group in groups for at in group])
        torch.testing.assert_close(states, together, atol=1e-3, rtol=0)


def test_gemma4_with_images_that_attend_both_ways_is_not_packed(output_of, tmp_path):
    model = tiny_model("gemma4", use_bidirectional_attention="vision")
    with pytest.raises(tokenloom.UsageError, match="without --pack"):
        Collator.from_output(output_of("gemma4")).check_packing(model)
    processor_of("gemma4", small=True).save_pretrained(tmp_path)
    model.config.save_pretrained(tmp_path)
    options = {"output": tmp_path / "out", "pack": True, "max_length": 200}
    with pytest.raises(tokenloom.UsageError, match="Leave --pack out"):
        tokenloom.run([record_of(CHATS[0])], tokenizer=tmp_path, **options)


def test_gemma3_is_not_packed(output_of):
    output = output_of("gemma3")
    with pytest.raises(tokenloom.UsageError, match="Leave --pack out"):
        Collator.from_output(output)(packed(list(TokenDataset(output)), (0, 1)))


@pytest.mark.parametrize("family", ["qwen2_5_vl", "gemma3"])
def test_padding_on_the_left_and_rows_from_datasets(family, output_of, tmp_path):
    output, model = output_of(family), tiny_model(family)
    rows = list(datasets.load_dataset(str(output), cache_dir=tmp_path)["train"])
    batch = Collator.from_output(output, padding_side="left")(rows)
    states = hidden(model, batch)[batch["attention_mask"] == 1]
    torch.testing.assert_close(states, torch.cat(alone(family, model)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{}, {"pack": True, "max_length": 400}])
def test_trainer_reaches_the_vision_encoder_and_a_stream_collates_too(options, output_of, tmp_path):
    output, model = output_of("qwen3_vl", **options), tiny_model("qwen3_vl")
    before = model.model.visual.patch_embed.proj.weight.clone()
    collate, args = Collator.from_output(output), arguments(TrainingArguments, tmp_path)
    losses(Trainer(model, args, data_collator=collate, train_dataset=TokenDataset(output)))
    assert not torch.equal(before, model.model.visual.patch_embed.proj.weight)
    assert "pixel_values" in next(iter(TokenStream(output).loader(batch_size=3)))


@pytest.mark.parametrize("family", ["qwen2_vl", "idefics3"])
@pytest.mark.parametrize("packs", [False, True])
def test_among_ranks_a_blank_image_changes_no_loss(family, packs, output_of, monkeypatch):
    output, model = output_of(family), tiny_model(family)
    collate, rows = Collator.from_output(output), list(TokenDataset(output))
    rows = packed(rows, (1, 1), (1,)) if packs else rows[1:2]
    plain = collate(rows)
    monkeypatch.setattr(_images, "process_ranks", lambda: Ranks(0, 2))
    with_blank = collate(rows)
    assert ("pixel_values" in plain, "pixel_values" in with_blank) == (False, True)
    (loss := model(**with_blank).loss).backward()
    torch.testing.assert_close(loss, model(**plain).loss)
    vision = [it for name, it in model.named_parameters() if "patch_embed" in name]
    assert {weights.grad is not None for weights in vision} == {True}


def test_rows_that_would_lose_or_mismatch_their_images_are_refused(output_of):
    output = output_of("qwen2_vl")
    row = dict(TokenDataset(output)[0])
    with pytest.raises(tokenloom.UsageError, match="from_output"):
        Collator("sft", 0)([row])
    with pytest.raises(tokenloom.UsageError, match="image tokens"):
        Collator.from_output(output)([row | {"images": [{"bytes": C}]}])


def test_the_example_trains(vision_folder, tmp_path, monkeypatch, capsys):  # noqa: F811
    processor_of("idefics3", small=True).save_pretrained(tmp_path / "model")
    tiny_model("idefics3").save_pretrained(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["train_vision.py", str(tmp_path / "model")])
    runpy.run_path(str(ROOT / "examples/train_vision.py"), run_name="__main__")
    assert re.search(r"'train_loss': '?\d", capsys.readouterr().out)
