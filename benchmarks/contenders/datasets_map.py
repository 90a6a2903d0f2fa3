"""The usual way, written for speed: `datasets.map`, batched, on every core, with typed columns.

Arguments: WORKLOAD INPUT OUTPUT MAX_LENGTH PROCESSES. The rows stay in the cache files of the map.
"""

import json
import os
import sys
from pathlib import Path

import datasets
import numpy as np
from transformers import AutoTokenizer

from benchmarks.corpus import EVERY_WORKLOAD

workload, source, output = sys.argv[1:4]
limit, processes = map(int, sys.argv[4:6])
if processes > 1:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
tokenizer = AutoTokenizer.from_pretrained(EVERY_WORKLOAD[workload].tokenizer)
encode = tokenizer.backend_tokenizer.encode_batch
eos = tokenizer.eos_token_id


def columns(rows, masked, prefix=""):
    ids = [np.array(row, np.int32) for row in rows]
    found = {
        f"{prefix}input_ids": ids,
        f"{prefix}attention_mask": [np.ones(len(row), np.int8) for row in ids],
    }
    if masked is not None:
        found[f"{prefix}labels"] = labels = [row.copy() for row in ids]
        for row, where in zip(labels, masked, strict=True):
            row[where] = -100
    return found


def fit(prompt, answers):
    kept = max(limit - max(map(len, answers)), limit // 2)
    prompt = prompt[-kept:]
    return prompt, [(prompt + answer)[:limit] for answer in answers]


def answered(prompts, *sides):
    """Each prompt's ids, and the whole row for each side."""
    encoded = [encode([p + a for p, a in zip(prompts, side, strict=True)]) for side in sides]
    for text, *encodings in zip(prompts, *encoded, strict=True):
        start = min(encoding.char_to_token(len(text)) for encoding in encodings)
        ids = [encoding.ids for encoding in encodings]
        yield fit(ids[0][:start], [[*row[start:], eos] for row in ids])


def completion(batch):
    fitted = list(answered(batch["prompt"], batch["completion"]))
    return columns([rows[0] for _, rows in fitted], [slice(len(prompt)) for prompt, _ in fitted])


def preference(batch):
    fitted = answered(batch["prompt"], batch["chosen"], batch["rejected"])
    fitted = [(prompt, rows) for prompt, rows in fitted if rows[0] != rows[1]]
    masked = [slice(len(prompt)) for prompt, _ in fitted]
    return (
        columns([prompt for prompt, _ in fitted], None, "prompt_")
        | columns([rows[0] for _, rows in fitted], masked, "chosen_")
        | columns([rows[1] for _, rows in fitted], masked, "rejected_")
    )


def chat(batch):
    """Finds the turns by their ids, which is faster than `return_assistant_tokens_mask`."""
    texts = tokenizer.apply_chat_template(batch["messages"], tokenize=False)
    start, *role = tokenizer.encode("<|im_start|>assistant\n")
    rows, masks = [], []
    for encoding in tokenizer.backend_tokenizer.encode_batch_fast(texts):
        ids = np.array(encoding.ids, np.int32)
        masked = np.ones(len(ids), bool)
        for first, last in zip(
            np.flatnonzero(ids == start), np.flatnonzero(ids == eos), strict=True
        ):
            if ids[first + 1] == role[0]:
                masked[first + 1 + len(role) : last + 1] = False
        if not masked[:limit].all():
            rows.append(ids[:limit])
            masks.append(masked[:limit])
    return columns(rows, masks)


def text(batch):
    rows = []
    for encoding in tokenizer.backend_tokenizer.encode_batch_fast(batch["text"]):
        ids = [*encoding.ids, eos]
        windows = [ids[start : start + limit] for start in range(0, len(ids), limit)]
        if len(windows[-1]) == 1:
            windows[-1].insert(0, windows[-2].pop())
        rows += windows
    return columns(rows, [slice(0)] * len(rows))


def wordpiece(batch):
    encodings = tokenizer.backend_tokenizer.encode_batch_fast(batch["text"])
    rows = [ids if len(ids := it.ids) <= limit else ids[: limit - 1] + ids[-1:] for it in encodings]
    types = [np.zeros(len(row), np.int8) for row in rows]
    return columns(rows, None) | {"token_type_ids": types, "labels": batch["label"]}


def unigram(batch):
    encode = tokenizer.backend_tokenizer.encode_batch_fast
    labels = [np.array(it.ids[:limit], np.int32) for it in encode(batch["completion"])]
    return columns([it.ids[-limit:] for it in encode(batch["prompt"])], None) | {"labels": labels}


sentencepiece = completion

datasets.disable_progress_bars()
raw = datasets.load_dataset("json", data_files=source, split="train", cache_dir=output)
done = raw.map(
    globals()[workload],
    batched=True,
    num_proc=processes if processes > 1 else None,
    remove_columns=raw.column_names,
)
Path(output, "files.json").write_text(json.dumps([file["filename"] for file in done.cache_files]))
