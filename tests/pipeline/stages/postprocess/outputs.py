from pathlib import Path

import pyarrow.parquet as pq

from tests.pipeline import running


def rows(result, split="train"):
    shards = sorted(Path(result.output).glob(f"data/{split}-*.parquet"))
    return [row for shard in shards for row in pq.read_table(shard).to_pylist()]


def rejects(result):
    return running.rejects(Path(result.output))


def trained(rows):
    return sum(label != -100 for row in rows for label in row["labels"])


def chat(question, answer, system=None):
    turns = {"system": system, "user": question, "assistant": answer}
    return {"messages": [{"role": role, "content": text} for role, text in turns.items() if text]}


def notices(result, code):
    """The level and message of each notice with this code, as stats.json keeps them."""
    return [(it["level"], it["message"]) for it in result.stats["notices"] if it["code"] == code]
