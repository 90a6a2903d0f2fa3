"""What `SFTTrainer` does to raw records under `assistant_only_loss`, with no trainer or model:
`apply_chat_template` on each, in `datasets.map` on every core.

Arguments: TOKENIZER INPUT OUTPUT PROCESSES. The rows stay in the cache files of the map.
"""

import json
import os
import sys
from pathlib import Path

import datasets
import numpy as np
from transformers import AutoTokenizer

folder, source, output, processes = sys.argv[1:]
os.environ["TOKENIZERS_PARALLELISM"] = "false"
tokenizer = AutoTokenizer.from_pretrained(folder)
# gpt-oss ends only the last answer with the token that the model is to stop at.
rewrites_answers = "<|return|>" in tokenizer.chat_template
turn_end = tokenizer.convert_tokens_to_ids("<|im_end|>")


def chat_rows(messages, tools=None):
    for message in messages:
        message["content"] = message["content"] or ""
        for call in message.get("tool_calls", ()):
            if isinstance(arguments := call["function"]["arguments"], str):
                call["function"]["arguments"] = json.loads(arguments)
    ends = [len(messages)]
    if rewrites_answers:
        ends = [
            at + 1 for at, m in enumerate(messages) if m["role"] == "assistant" and m["content"]
        ]
    trained_before = 0
    for end in ends:
        found = tokenizer.apply_chat_template(
            messages[:end], tools, return_assistant_tokens_mask=True
        )
        ids, mask = np.array(found["input_ids"], np.int32), np.array(found["assistant_masks"], bool)
        mask[:trained_before] = False
        # TRL's Qwen3 template also trains the line break after a turn, which no model writes.
        mask[1:] &= ids[:-1] != turn_end
        trained_before = len(ids)
        yield ids, mask


def completion_rows(prompt, completion):
    ids = np.array(tokenizer(prompt + completion + tokenizer.eos_token).input_ids, np.int32)
    yield ids, np.arange(len(ids)) >= len(tokenizer(prompt).input_ids)


def tokenize(batch):
    if "text" in batch:
        records = list(map(json.loads, batch["text"]))
    else:
        records = [{"messages": messages} for messages in batch["messages"]]
    rows = [
        row for it in records for row in (chat_rows if "messages" in it else completion_rows)(**it)
    ]
    return {
        "input_ids": [ids for ids, _ in rows],
        "attention_mask": [np.ones(len(ids), np.int8) for ids, _ in rows],
        "labels": [np.where(mask, ids, np.int32(-100)) for ids, mask in rows],
    }


datasets.disable_progress_bars()
# As lines of text, since the arguments of tool calls have no one schema.
kind = "parquet" if source.endswith(".parquet") else "text"
raw = datasets.load_dataset(kind, data_files=source, split="train", cache_dir=output)
done = raw.map(
    tokenize, batched=True, batch_size=100, num_proc=int(processes), remove_columns=raw.column_names
)
Path(output, "files.json").write_text(json.dumps([file["filename"] for file in done.cache_files]))
