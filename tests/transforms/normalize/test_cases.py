"""Records of the kinds that people really have, down to their tokens and labels."""

import json

import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace
from tokenizers import Tokenizer

import tokenloom
from tests.models import SMOL
from tests.templates import source
from tests.transforms.normalize.reading import ASK, BRIEF, FIG, PLUM, detected
from tests.transforms.tokenize.running import records_of, rules_of, staged, trained
from tokenloom.transforms.core.errors import TokenloomError
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

pytestmark = pytest.mark.slow

ROCK = {"role": "assistant", "content": "Rock."}
AGAIN = {"role": "user", "content": "Another?"}
TWO_TURNS = {"messages": [ASK, PLUM, AGAIN, FIG]}
PAIR = {"prompt": [ASK], "chosen": [PLUM], "rejected": [ROCK]}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Today's weather."}
TOOL = WEATHER | {"parameters": SCHEMA}
TOOLS = [{"type": "function", "function": TOOL}]
RAIN, OSLO = {"role": "user", "content": "Rain in Oslo?"}, {"city": "Oslo"}
CALL = {"name": "weather", "arguments": OSLO}
CALLING = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": CALL}],
}
NO = {"role": "assistant", "content": "No."}
TONE = (
    "{% if tone is defined %}<|im_start|>system\nTone: {{ tone }}<|im_end|>\n{% endif %}"
    "{% for it in messages %}<|im_start|>{{ it.role }}\n{{ it.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def marked(**mark):
    return {"messages": [ASK, ROCK | mark, AGAIN, PLUM]}


def trace(result):
    return {
        "messages": [BRIEF, RAIN, CALLING, {"role": "tool", "content": result}, NO],
        "tools": TOOLS,
    }


def parts(role, key="content", **part):
    return {"role": role, key: [part]}


ANTHROPIC = {
    "system": "Be brief.",
    "tools": [WEATHER | {"input_schema": SCHEMA}],
    "messages": [
        RAIN,
        parts("assistant", type="tool_use", id="t1", name="weather", input=OSLO),
        parts("user", type="tool_result", tool_use_id="t1", content="dry"),
        parts("assistant", type="text", text="No."),
    ],
}
GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "tools": [{"functionDeclarations": [TOOL]}],
    "contents": [
        parts("user", "parts", text=RAIN["content"]),
        parts("model", "parts", functionCall={"name": "weather", "args": OSLO}),
        parts("user", "parts", functionResponse={"name": "weather", "response": {"sky": "dry"}}),
        parts("model", "parts", text="No."),
    ],
}
RESPONSES = {
    "instructions": "Be brief.",
    "tools": [{"type": "function"} | TOOL],
    "input": [
        parts("user", type="input_text", text=RAIN["content"]),
        {"type": "function_call", "call_id": "c", "name": "weather", "arguments": json.dumps(OSLO)},
        {"type": "function_call_output", "call_id": "c", "output": "dry"},
    ],
    "output": [{"type": "message"} | parts("assistant", type="output_text", text="No.")],
}
THINKING = {
    "from": "function_call",
    "value": f"<think>\nLook it up.\n</think>\n\n{json.dumps(CALL)}",
}
# The template, the record, and its twin of plain messages.
TWINS = [
    *(
        (None, marked(**{key: 0}), marked(weight=0))
        for key in ("loss_weight", "loss_scale", "loss_mask")
    ),
    (None, marked(trainable=False), marked(weight=0)),
    (None, marked(masked=True), marked(weight=0)),
    (None, {"messages": [ASK, ROCK, AGAIN], "output": "Plum."}, marked(weight=0)),
    (None, {"messages": [ASK, PLUM], "rejected_response": "Rock."}, PAIR),
    (None, {"chosen_messages": [ASK, PLUM], "rejected_messages": [ASK, ROCK]}, PAIR),
    (
        None,
        {"input": {"messages": [ASK]}, "preferred_output": [PLUM], "non_preferred_output": [ROCK]},
        PAIR,
    ),
    (
        None,
        {
            "conversation": [
                {"human": ASK["content"], "assistant": "Plum."},
                {"human": "Another?", "assistant": "Fig."},
            ]
        },
        TWO_TURNS,
    ),
    (
        None,
        {"query": "Another?", "response": "Fig.", "history": [[ASK["content"], "Plum."]]},
        TWO_TURNS,
    ),
    (
        None,
        {
            "text": ASK["content"],
            "role": "prompter",
            "replies": [PLUM | {"rank": 0, "replies": []}],
        },
        {"messages": [ASK, PLUM]},
    ),
    ("qwen2_5", ANTHROPIC, trace("dry")),
    ("qwen2_5", trace("dry") | {"tools": ANTHROPIC["tools"]}, trace("dry")),
    ("qwen2_5", GEMINI, trace({"sky": "dry"})),
    ("qwen2_5", RESPONSES, trace("dry")),
    (
        "qwen3",
        {"conversations": [{"from": "human", "value": RAIN["content"]}, THINKING], "tools": TOOLS},
        {"messages": [RAIN, CALLING | {"reasoning_content": "Look it up."}], "tools": TOOLS},
    ),
]


def rows(*records, template=None, **options):
    task, smol = detected(records[0]), staged(SMOL)
    smol = replace(smol, chat_templates={"default": template}) if template else smol
    rules = rules_of(task, encoder="reference", **options)
    made = RecordTokenizer(smol, rules, Storage()).tokenize(records_of(records, task))
    assert made.rejects == []
    return made.rows.to_pylist()


@pytest.fixture(scope="module")
def decode():
    tokenizer = Tokenizer.from_pretrained(SMOL)
    return lambda ids: tokenizer.decode(ids, skip_special_tokens=False)


@pytest.fixture
def run(tmp_path):
    def rows_of(*records):
        (file := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        tokenloom.run(file, tokenizer=SMOL, output=tmp_path / "out")
        return pq.read_table(tmp_path / "out" / "data").to_pylist()

    return rows_of


@pytest.mark.parametrize(("template", "record", "twin"), TWINS)
def test_a_record_gives_the_rows_of_its_twin(template, record, twin):
    first, second = rows(record, twin, template=template and source(template))
    assert first == second


@pytest.mark.parametrize(
    "more",
    [
        {
            "content": [
                {"type": "text", "text": "Draft.", "train": False},
                {"type": "text", "text": " Plum."},
            ]
        },
        {
            "content": "Draft. Plum.",
            "train_detail": [
                {"begin_offset": 0, "end_offset": 5, "train": False},
                {"begin_offset": 6, "end_offset": 11, "train": True},
            ],
        },
    ],
)
def test_only_the_marked_part_of_a_turn_is_trained(more, decode):
    (row,) = rows({"messages": [ASK, PLUM | more]})
    assert decode(trained(row)) == " Plum.<|im_end|>"


def test_a_bare_list_is_a_chat(run):
    first, second = run(TWO_TURNS["messages"], TWO_TURNS)
    assert first == second


def test_a_records_arguments_win_over_the_recipes(decode):
    chat = {"messages": [ASK, PLUM]}
    formal = chat | {"chat_template_kwargs": {"tone": "formal"}}
    made = rows(formal, chat, template=TONE, template_arguments={"tone": "dry"})
    turns = "<|im_start|>user\nName a fruit.<|im_end|>\n<|im_start|>assistant\nPlum.<|im_end|>\n"
    assert [decode(row["input_ids"]) for row in made] == [
        f"<|im_start|>system\nTone: {tone}<|im_end|>\n{turns}" for tone in ("formal", "dry")
    ]


@pytest.mark.parametrize(
    ("record", "cause"),
    [(marked(loss_weight=-0.3), "at least 0"), (TWO_TURNS | {"image_path": "a.png"}, "image_path")],
)
def test_what_labels_cannot_express_fails_the_run_with_its_cause(run, record, cause):
    with pytest.raises(TokenloomError, match=cause):
        run(record)
