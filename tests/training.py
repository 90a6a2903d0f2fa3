"""Tiny outputs and tiny models, shared by the tests that load and train."""

import functools
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import BERT, GPT2, SMOL, T5
from tests.pipeline.running import write_jsonl

# GPT-2's tokenizer, trained anew on these records. A model's time goes with its vocabulary.
SMALL, SMALL_VOCABULARY, SMALL_EOS = "small", 512, 0
FRUITS = ["plum", "ripe pear", "fig", "small green lime", "date", "sour red cherry", "quince"]


def prompt(number):
    return f"Fruit {number}{' of the orchard' * (number % 3)}:"


def answer(number):
    return f" a {FRUITS[number % len(FRUITS)]}"


def turns(*contents, first="user"):
    roles = ["user", "assistant"] if first == "user" else ["assistant", "user"]
    return [{"role": roles[i % 2], "content": content} for i, content in enumerate(contents)]


def completion(n):
    return {"prompt": prompt(n), "completion": answer(n)}


def chat_pair(n):
    chosen = turns("Which one?", "Any.", answer(n).strip(), first="assistant")
    return {
        "prompt": turns(prompt(n)),
        "chosen": chosen,
        "rejected": turns("No.", first="assistant"),
    }


# For each kind: the task, the tokenizer, how many records, and the record of a number.
KINDS = {
    "sft": ("sft", SMALL, 61, completion),
    "even": ("sft", SMALL, 64, completion),
    "prompt": ("prompt", SMOL, 4, lambda n: {"prompt": turns(prompt(n))}),
    "chat": ("sft", SMOL, 4, lambda n: {"prompt": turns(prompt(n)), "completion": said(n)}),
    "text": ("text", SMALL, 4, lambda n: {"text": prompt(n) + answer(n)}),
    "preference": (
        "preference",
        SMALL,
        4,
        lambda n: {"prompt": prompt(n), "chosen": answer(n), "rejected": " no idea"},
    ),
    "chat_pair": ("preference", SMOL, 2, chat_pair),
    "kto": ("kto", SMALL, 7, lambda n: completion(n) | {"label": n % 2 == 0}),
    "classify": (
        "classify",
        BERT,
        4,
        lambda n: {"text": prompt(n), "text_pair": answer(n), "label": n % 2},
    ),
    "seq2seq": ("seq2seq", T5, 4, completion),
}


def said(number):
    return turns(answer(number).strip(), first="assistant")


def records(kind):
    *_, count, record = KINDS[kind]
    return [record(number) for number in range(count)]


@functools.cache
def _made(root, kind, options):
    folder = Path(tempfile.mkdtemp(prefix=kind, dir=root))
    task, tokenizer, *_ = KINDS[kind]
    if tokenizer == SMALL and not (tokenizer := root / SMALL).exists():
        tokenizer_of(SMALL).save_pretrained(tokenizer)
    source = write_jsonl(folder / "records.jsonl", records(kind))
    defaults = {"task": task, "tokenizer": tokenizer, "max_length": 96, "encoder": "reference"}
    # Several shards for sft.
    defaults["unit_size"] = 1024
    tokenloom.run(source, output=folder / "output", **defaults | dict(options))
    return folder / "output"


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """The folder of an output, which is made once and must not be changed."""
    root = tmp_path_factory.getbasetemp()
    return lambda kind, **options: _made(root, kind, tuple(sorted(options.items())))


def stored(folder, split="train"):
    """The rows as pyarrow alone reads them."""
    tables = [pq.read_table(path) for path in sorted(folder.glob(f"data/{split}-*.parquet"))]
    for path in sorted(folder.glob(f"{split}/{split}-*.arrow")):
        tables.append(pa.ipc.open_stream(path.read_bytes()).read_all())
    assert tables
    return [row for table in tables for row in table.to_pylist()]


def plain(row):
    return {
        name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()
    }


@functools.cache
def tokenizer_of(name):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2 if name == SMALL else name)
    if name == SMALL:
        texts = [prompt(n) + answer(n) + " no idea" for n in range(64)]
        tokenizer = tokenizer.train_new_from_iterator(texts, SMALL_VOCABULARY, show_progress=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def tiny(family="llama", head="CausalLM", seed=0, attention=None, **settings):
    """A random model, with weights large enough that one wrong token shows in the loss."""
    import torch
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    extras = {
        "llama": {"intermediate_size": 16},
        "bert": {"intermediate_size": 16},
        "gpt2": {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
        "t5": {"d_ff": 16, "d_kv": 8, "num_decoder_layers": 1, "decoder_start_token_id": 0},
    }
    common = {"vocab_size": 50257, "initializer_range": 0.5, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(
        family, **sizes | common | extras.get(family, {}) | settings
    )
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    factory = getattr(transformers, f"AutoModelFor{head}")
    return factory.from_config(config, attn_implementation=attention).eval()


small = functools.partial(tiny, vocab_size=SMALL_VOCABULARY)


def arguments(kind, folder, **settings):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    on_cpu = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    steps = {"max_steps": 2, "per_device_train_batch_size": 4, "learning_rate": 0.01}
    return kind(str(folder), **quiet | on_cpu | steps | settings)


def losses(trainer):
    trainer.train()
    found = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(found) == trainer.args.max_steps
    return found
