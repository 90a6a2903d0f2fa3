"""The strongest rival, for completions: `datasets.map` that calls `tokenizers` 1.0 directly.

Arguments: TOKENIZER_JSON INPUT OUTPUT MAX_LENGTH PROCESSES. The library gives no offsets, so the
prompt and the completion are encoded apart. That is right where a completion begins with a space.
"""

import functools
import json
import sys
from pathlib import Path

import datasets
import numpy as np
import tokenizers

file, source, output = sys.argv[1:4]
limit, processes = map(int, sys.argv[4:6])


@functools.cache
def tokenizer():
    tokenizers.set_max_threads(1)
    return tokenizers.Tokenizer.from_file(file).compile()


def completion(batch):
    encode = functools.partial(tokenizer().encode_batch, add_special_tokens=False)
    eos = np.array([tokenizer().token_to_id("<|endoftext|>")], np.int32)
    rows, labels = [], []
    for first, second in zip(encode(batch["prompt"]), encode(batch["completion"]), strict=True):
        answer = np.from_dlpack(second.ids_dlpack)
        prompt = np.from_dlpack(first.ids_dlpack)[-max(limit - len(answer) - 1, limit // 2) :]
        rows.append(np.concatenate([prompt, answer, eos], dtype=np.int32)[:limit])
        labels.append(rows[-1].copy())
        labels[-1][: len(prompt)] = -100
    masks = [np.ones(len(row), np.int8) for row in rows]
    return {"input_ids": rows, "attention_mask": masks, "labels": labels}


datasets.disable_progress_bars()
raw = datasets.load_dataset("json", data_files=source, split="train", cache_dir=output)
done = raw.map(completion, batched=True, num_proc=processes, remove_columns=raw.column_names)
Path(output, "files.json").write_text(json.dumps([file["filename"] for file in done.cache_files]))
