"""`datasets.map` with a vision model's processor. It keeps the ids and labels, and no pixels.

Arguments: PROCESSOR INPUT OUTPUT PROCESSES. The rows stay in the cache files of the map.
"""

import json
import os
import sys
from pathlib import Path

import datasets
import torch
from transformers import AutoProcessor

name, source, output, processes = *sys.argv[1:4], int(sys.argv[4])
os.environ["TOKENIZERS_PARALLELISM"] = "false"
torch.set_num_threads(1)
processor = AutoProcessor.from_pretrained(name)


def row(record):
    image = {"type": "image", "path": str(Path(source).parent / record["image"])}
    chat = [
        {"role": "user", "content": [image, {"type": "text", "text": record["question"]}]},
        {"role": "assistant", "content": [{"type": "text", "text": record["answer"]}]},
    ]
    (ids,) = processor.apply_chat_template(chat, tokenize=True)
    return {
        "input_ids": ids,
        "labels": [-100 if id == processor.image_token_id else id for id in ids],
    }


datasets.disable_progress_bars()
raw = datasets.load_dataset("json", data_files=source, split="train", cache_dir=output)
done = raw.map(row, remove_columns=raw.column_names, num_proc=processes if processes > 1 else None)
Path(output, "files.json").write_text(json.dumps([file["filename"] for file in done.cache_files]))
