"""Fine-tunes a small vision model on packed chats about pictures that it draws itself.

Usage: python examples/train_vision.py [MODEL]
"""

import itertools
import json
import sys
from pathlib import Path

from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText, Trainer, TrainingArguments

import tokenloom
from tokenloom.torch import Collator, TokenDataset


def draw_records(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "shapes.jsonl").open("w") as file:
        for colour, shape in itertools.product(["red", "green", "blue"], ["ellipse", "rectangle"]):
            image, name = Image.new("RGB", (160, 120), "white"), f"{colour}-{shape}.png"
            getattr(ImageDraw.Draw(image), shape)((30, 30, 130, 90), colour)
            image.save(folder / name)
            record = {"image": name, "question": "What is this?", "answer": f"A {colour} {shape}."}
            print(json.dumps(record), file=file)
    return folder / "shapes.jsonl"


def main(name: str = "HuggingFaceTB/SmolVLM-256M-Instruct") -> None:
    records, shards = draw_records(Path("out/train-vision/records")), "out/train-vision/shards"
    one_tile = {"do_image_splitting": False}
    tokenloom.run(
        records,
        tokenizer=name,
        output=shards,
        max_length=200,
        pack=True,
        processor_arguments=one_tile,
    )

    model = AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    model.model.vision_model.requires_grad_(False)
    collate = Collator.from_output(shards)
    collate.check_packing(model)
    args = TrainingArguments(
        "out/train-vision/model", num_train_epochs=1, per_device_train_batch_size=1, logging_steps=1
    )
    Trainer(model, args, data_collator=collate, train_dataset=TokenDataset(shards)).train()


if __name__ == "__main__":
    main(*sys.argv[1:])
