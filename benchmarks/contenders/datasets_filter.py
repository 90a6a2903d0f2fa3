"""The script that `--where` and `--set` replace: `datasets` with `filter`, then one batched `map`.

Arguments: WORKLOAD INPUT OUTPUT MAX_LENGTH PROCESSES. The rows stay in the cache files of the map.
"""

import json
import os
import sys
from pathlib import Path

import datasets
import numpy as np
from transformers import AutoTokenizer

from benchmarks.corpus import WORKLOADS

workload, source, output = sys.argv[1:4]
limit, processes = map(int, sys.argv[4:6])
os.environ["TOKENIZERS_PARALLELISM"] = "false"
tokenizer = AutoTokenizer.from_pretrained(WORKLOADS[workload].tokenizer)


def keep(scores, langs):
    return [score >= 1 and lang == "en" for score, lang in zip(scores, langs, strict=True)]


def rows(batch):
    prompts = [f"Question: {question}\nAnswer:" for question in batch["question"]]
    texts = [prompt + answer for prompt, answer in zip(prompts, batch["completion"], strict=True)]
    columns = {"input_ids": [], "attention_mask": [], "labels": []}
    for text, found in zip(prompts, tokenizer.backend_tokenizer.encode_batch(texts), strict=True):
        start, whole = found.char_to_token(len(text)), [*found.ids, tokenizer.eos_token_id]
        kept = min(start, max(limit - (len(whole) - start), limit // 2))
        ids = np.array(whole[start - kept :][:limit], np.int32)
        columns["input_ids"].append(ids)
        columns["attention_mask"].append(np.ones(len(ids), np.int8))
        columns["labels"].append(np.where(np.arange(len(ids)) < kept, np.int32(-100), ids))
    return columns


datasets.disable_progress_bars()
batched = {"batched": True, "num_proc": processes if processes > 1 else None}
raw = datasets.load_dataset("json", data_files=source, split="train", cache_dir=output)
kept = raw.filter(keep, input_columns=["score", "lang"], **batched)
done = kept.map(rows, remove_columns=raw.column_names, **batched)
Path(output, "files.json").write_text(json.dumps([file["filename"] for file in done.cache_files]))
