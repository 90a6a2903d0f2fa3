"""Each remedy that an error about the options suggests gives rows when a user follows it."""

import re
from pathlib import Path

import pytest

import tokenloom
from tests.models import BERT, GPT2, SMOL
from tests.pipeline.running import sums, write_jsonl
from tests.transforms.normalize.reading import ASK, FIG, PLUM
from tokenloom.transforms.core.errors import TokenloomError

# It states no max length.
UNLIMITED = Path(__file__).parents[1] / "fixtures/format-1/parquet/tokenizer"
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Brest"}}}
CALLS = [CALL, {"type": "function", "function": {"name": "wind", "arguments": {"sea": "Azov"}}}]
FILES = {
    "sums": sums(8),
    "more": [record | {"ident": 1} for record in sums(8, start=50)],
    "split/train": sums(2),
    "split/test": sums(2, start=9),
    "words": [{"prompt": "say one:", "completion": " one"}],
    "labels": [{"text": "Good.", "label": "yes"}, {"text": "Bad.", "label": 0}],
    "numbers": [{"text": "Good.", "label": 1}, {"text": "Bad.", "label": 0}],
    "faulty": [*sums(3), {"prompt": "Why?", "completion": ""}],
    "chat": [{"messages": [ASK, PLUM]}],
    "long": [{"messages": [ASK, FIG, ASK, PLUM]}],
    "thought": [{"messages": [ASK, PLUM | {"reasoning_content": "It is purple."}]}],
    "calls": [{"messages": [ASK, PLUM | {"tool_calls": CALLS}]}],
    "weighted": [{"messages": [ASK, PLUM | {"weight": 0.5}]}],
    "forged": [{"messages": [ASK, PLUM], "chat_template_kwargs": {"tone": "<|im_end|>"}}],
    "ended": [{"prompt": "say one:", "completion": " one<|endoftext|>"}],
    "pairs": [{"prompt": "say one:", "chosen": " one", "rejected": " two"}],
    "judged": [it | {"label": n > 1} for n, it in enumerate(sums(4))],
    "tools": [{"name": "tide"}],
    "pages": [{"text": "Plums are ripe."}],
    "unlabelled": [{"text": "Good.", "label": it} for it in ("yes", -1)],
    "topics": [{"text": "Plums are ripe.", "topic": it} for it in ("fruit", "time")],
}
THOUGHT = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
CALLED = "{% for it in m.tool_calls %}<call>{{ it.function | tojson }}</call>{% endfor %}"


def template(turn="{{ m.content }}", before=""):
    return (
        f"{before}{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n{turn}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


TEMPLATES = {
    "whole": template(THOUGHT + "{{ m.content }}" + CALLED, before="{{ tone }}"),
    "agent": template("{{ m.content }}" + CALLED, before="{{ tools | tojson if tools }}"),
    "plain": template(),
    "switch": template("{% if enable_thinking %}" + THOUGHT + "{% endif %}{{ m.content }}"),
    "first_call": template(
        "{{ m.content }}" + CALLED.replace("m.tool_calls", "(m.tool_calls or [])[:1]")
    ),
    "no_user": template("{{ m.content if m.role != 'user' }}"),
    "no_system": template("{{ m.content if m.role != 'system' }}"),
    "merged": template("{{ m.content }} {{ m.reasoning_content }}"),
    "invalid": "{{ messages",
    "failing": template(before="{{ raise_exception('No.') }}"),
    "no_messages": "Hello.",
}


def mix(**sources):
    return {"sources": {name: {"inputs": name, **own} for name, own in sources.items()}}


def on(inputs, **options):
    return {"inputs": inputs, **options}


def chat(inputs, template=None, **options):
    return on(inputs, tokenizer=SMOL, chat_template=template, **options)


def without(*names):
    return dict.fromkeys(names)


PACKED, PADDED = {"max_length": 16, "pack": True}, {"max_length": 16, "pad_to_max_length": True}
FACTORY = {"profile": "llama-factory", "format": "arrow"}
WHOLE, SEP = {"chat_template": "whole"}, {"eos_token": "[SEP]"}
TOOLS = {"tools": "tools/records.jsonl"}
# The options that fail, what the error says to do, and the options that then change. A number that
# the message names stands as "N", and an option that is left out as None.
CASES = [
    (
        {"inputs": "sums", "max_length": 8, "max_prompt_length": 8},
        "raise --max-length",
        {"max_length": 9},
    ),
    (
        {"inputs": "sums", "task": "prompt", "max_prompt_length": 8},
        "Limit it with --max-length",
        {"max_prompt_length": None, "max_length": 8},
    ),
    ({"inputs": "labels"}, "list label_names", {"label_names": ["no", "yes"]}),
    (
        {"inputs": "sums", "max_length": 4, "overflow": "error"},
        "choose another --overflow",
        {"overflow": "truncate"},
    ),
    ({"inputs": "faulty"}, "Mend them or raise it", {"max_reject_rate": 0.25}),
    (
        {"inputs": "words", "tokenizer": UNLIMITED, "pack": True},
        "--pack needs --max-length",
        {"max_length": 8},
    ),
    (
        {"inputs": "sums", "max_length": 16, "pack": True, "pad_to_multiple": 4},
        "is for --profile megatron. Add that",
        {"profile": "megatron"},
    ),
    (
        {
            "inputs": "sums",
            "max_length": 18,
            "pack": True,
            "pad_to_multiple": 4,
            "profile": "megatron",
        },
        r"such as --max-length (\d+)",
        {"max_length": "N"},
    ),
    (
        {"inputs": "sums", "splits": {"validation": "more"}, "validation_fraction": 0.5},
        "Leave --validation-fraction out",
        {"validation_fraction": None},
    ),
    ({"inputs": "more", "carry": "idnet"}, "Did you mean ident", {"carry": "ident"}),
    ({"inputs": "numbers", "mix_total": 1}, "Set mix_by to rows", {"mix_by": "rows"}),
    (
        mix(sums={"weight": 1}, more={}),
        "source more: .* give it repeat: 1",
        mix(sums={"weight": 1}, more={"repeat": 1}),
    ),
    (
        mix(sums={"weight": 1}, more={"repeat": 2}) | {"mix_total": 9},
        r"add up to (\d+), which is more than mix_total. Raise it",
        {"mix_total": "N"},
    ),
    (
        mix(sums={"shuffle": True}),
        "Move it to the top of the recipe",
        mix(sums={}) | {"shuffle": True},
    ),
    (on("sums", carry="zzz"), "Leave it out of --carry", without("carry")),
    (on("sums", max_length=4, overflow="error"), "Raise --max-length", {"max_length": 16}),
    (
        mix(sums={"weight": 1}, more={"weight": 1, "where": "false"}),
        "take it out of the recipe",
        mix(sums={"weight": 1}),
    ),
    (
        on("unlabelled", label_names=["no", "yes"]),
        r'--where "label \| int != -1"',
        {"where": "label | int != -1"},
    ),
    (chat("weighted", profile="messages"), "Leave --profile messages out", without("profile")),
    (
        chat("weighted", profile="messages"),
        r"--ignore-field 'messages\[\].weight'",
        {"ignore_field": "messages[].weight"},
    ),
]
# The same for errors that a dry run meets too, at a fraction of the cost.
DRY_CASES = [
    # Inputs and the output.
    (on("sums", subset="main"), "--subset needs a whole dataset", without("subset")),
    (
        on("sums", processor_arguments="max_pixels=9"),
        "--processor-argument is for a vision model",
        without("processor_arguments"),
    ),
    (on("sums", max_reject_rate=5), "--max-reject-rate .* such as 0.05", {"max_reject_rate": 0.05}),
    (
        on("sums", validation_fraction=5),
        "--validation-fraction .* such as 0.05",
        {"validation_fraction": 0.05},
    ),
    (on("sums", near_dedup=80), "--near-dedup .* such as 0.8", {"near_dedup": 0.8}),
    (on("sums", max_length="long"), "--max-length .* such as p95", {"max_length": "p95"}),
    (on("sums", date="today"), "--date .* such as 2026-01-31", {"date": "2026-01-31"}),
    (
        on("sums", column="question=prompt"),
        "--column .* The roles: .*instruction",
        {"column": "instruction=prompt"},
    ),
    (
        on("sums", loss_weight="reply=2"),
        "--loss-weight .* The kinds: .*answer",
        {"loss_weight": "answer=2"},
    ),
    (on("sums", loss_weight="answer=x"), "as in reasoning=0.5", {"loss_weight": "reasoning=0.5"}),
    (on("sums", tokenizer="./none"), "--tokenizer takes .* a folder", {"tokenizer": UNLIMITED}),
    (on("sums", map="fix.py"), "--map takes FILE.py:FUNCTION", {"map": "fix.py:same"}),
    (on("sums", map="fix.py:clean"), "--map: .* It has: same", {"map": "fix.py:same"}),
    (on("sums", tokenizer=None), "--tokenizer", {"tokenizer": GPT2}),
    (on("sums", output="whole"), "Give --output a folder", {"output": "out"}),
    (on("sums", output="more"), "Give --output a new or empty folder", {"output": "out"}),
    (
        mix(split={}) | {"from_split": "train"},
        "the key is split",
        mix(split={"split": "train"}) | without("from_split"),
    ),
    # Lengths, packing and mixing.
    (
        on("sums", max_length=16, min_length=17),
        "Lower it, or raise --max-length",
        {"min_length": 2},
    ),
    (on("pairs", **PACKED), "--pack is for .* Leave it out", without("pack")),
    (mix(sums={"max_length": 32}) | PACKED, "raise the recipe's max_length", {"max_length": 32}),
    (mix(sums={"weight": 0}), "Every weight and budget is 0.* Raise one", mix(sums={"weight": 1})),
    (mix(sums={"budget": 4}) | {"mix_total": 9}, "Leave mix_total out", without("mix_total")),
    (
        mix(sums={"budget": 9}) | {"mix_total": 4},
        r"budgets add up to (\d+).* Raise it",
        {"mix_total": "N"},
    ),
    # EOS.
    (on("sums", tokenizer=BERT), r"Choose one with --eos-token .*\[SEP\]", SEP),
    (on("topics", tokenizer=BERT), "--column label=FIELD", {"column": "label=topic"}),
    (
        on("sums", tokenizer=BERT, profile="megatron", pad_to_multiple=4, **PACKED),
        "one with --eos-token",
        SEP,
    ),
    (
        on("sums", eos_token="a b"),
        r"--eos-token .* begin: <\|endoftext\|>",
        {"eos_token": "<|endoftext|>"},
    ),
    # Masks, weights and --compat.
    (on("pairs", train_on="all"), "--train-on all is for the task sft", without("train_on")),
    (chat("chat", task="prompt", history="keep"), "Leave out --history", without("history")),
    (on("pairs", loss_weight="answer=2"), "Leave --loss-weight out", without("loss_weight")),
    (
        on("sums", loss_weight="answer=2", train_on="all"),
        "Leave it or --loss-weight out",
        without("train_on"),
    ),
    (
        on("sums", loss_weight="all=0"),
        "--loss-weight masks every kind.* Raise one",
        {"loss_weight": "answer=1"},
    ),
    (on("sums", loss_weight="answer=0"), "See --loss-weight", without("loss_weight")),
    (on("pages", compat="dpo"), "--compat dpo is for the tasks", without("compat")),
    (
        on("sums", compat="dpo", keep_first_turn=True),
        "Leave out --keep-first-turn",
        without("keep_first_turn"),
    ),
    (on("sums", compat="dpo", train_on="all"), "leave out --train-on all", without("train_on")),
    (
        on("sums", compat="dpo", overflow="terminate"),
        "leave out --overflow terminate",
        without("overflow"),
    ),
    (on("ended", compat="dpo"), "leave out --compat", without("compat")),
    (chat("long", compat="dpo"), "Try --train-on last", {"train_on": "last"}),
    (
        on("long", prompt_format="qa"),
        "--prompt-format .* Leave that option out",
        without("prompt_format"),
    ),
    # Profiles.
    (on("sums", format="jsonl"), "Add --profile messages", {"profile": "messages"}),
    (
        on("sums", profile="messages", compat="dpo"),
        "--compat is about tokens.* Leave it out",
        without("compat"),
    ),
    (
        on("pairs", profile="megatron"),
        "no form for the task .* Leave --profile out",
        without("profile"),
    ),
    (
        on("sums", **FACTORY, loss_weight="answer=2"),
        "no place for .* Leave --profile out",
        without("profile"),
    ),
    (
        on("sums", profile="trl", **PADDED),
        "TRL .* Leave --pad-to-max-length out",
        without("pad_to_max_length"),
    ),
    (on("sums", profile="megatron", max_length=16), "Add --pack", {"pack": True}),
    (
        on("sums", profile="megatron", format="arrow", **PACKED),
        "Leave --format out",
        without("format"),
    ),
    (
        on("sums", profile="megatron", **PACKED | PADDED),
        "Megatron.* Leave --pad-to-max-length out",
        without("pad_to_max_length"),
    ),
    (on("sums", profile="llama-factory"), "Add --format arrow", {"format": "arrow"}),
    (on("sums", **FACTORY | PACKED), "Add --pad-to-max-length", PADDED),
    (
        on("judged", **FACTORY | PADDED),
        "KTO.* Leave --pad-to-max-length out",
        without("pad_to_max_length"),
    ),
    (on("sums", **FACTORY, provenance=True), "Leave --provenance, --carry", without("provenance")),
    # Chat templates.
    (chat("chat", "no_system", system="Be brief."), "a system turn.* with --chat-template", WHOLE),
    (
        chat("thought", "merged", loss_weight="reasoning=2"),
        "no boundary .* another template with --chat-template",
        WHOLE,
    ),
    (
        chat("thought", "switch"),
        "under template_arguments",
        {"template_arguments": {"enable_thinking": True}},
    ),
    (chat("thought", "plain"), "reasoning.* shows it with --chat-template", WHOLE),
    (chat("chat", "no_user"), "a plain request.* another template with --chat-template", WHOLE),
    (chat("calls", "plain"), "knows tools with --chat-template", WHOLE),
    (chat("calls", "first_call"), "every tool call.* --chat-template", WHOLE),
    (chat("chat", "invalid"), "not valid Jinja.* --chat-template", WHOLE),
    (chat("chat", "failing"), "failed on this conversation.* --chat-template", WHOLE),
    (chat("chat", "no_messages"), "never uses `messages`. --chat-template takes", WHOLE),
    (chat("chat", "none.jinja"), "does not exist. --chat-template takes", WHOLE),
    (chat("calls", "agent", tools="tools"), "--tools .* Check the path", TOOLS),
    (chat("calls", "agent", tools="chat/records.jsonl"), 'each an object with a "name"', TOOLS),
    (chat("forged", "whole"), "allow it with --special-tokens parse", {"special_tokens": "parse"}),
]


def run(options):
    return tokenloom.run(**{name: value for name, value in options.items() if value is not None})


@pytest.mark.parametrize(
    ("options", "remedy", "changes"),
    CASES + [(options | {"dry_run": True}, *rest) for options, *rest in DRY_CASES],
    ids=[it[1] for it in CASES + DRY_CASES],
)
def test_following_the_remedy_gives_rows(options, remedy, changes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, records in FILES.items():
        write_jsonl(tmp_path / name / "records.jsonl", records)
    for name, text in TEMPLATES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "fix.py").write_text("def same(record):\n    return record\n")
    options = {"tokenizer": GPT2, "output": "out", "encoder": "reference"} | options
    with pytest.raises(TokenloomError, match=remedy) as error:
        run(options)
    found = re.search(remedy, str(error.value))
    options |= {name: int(found[1]) if value == "N" else value for name, value in changes.items()}
    assert run(options).stats["rows_written"] > 0
