"""Agent traces through a whole run: `--tools`, what the template reads, and their warnings."""

import json
import re

import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.models import SMOL
from tests.templates import FOLDER
from tests.transforms.chat.chats import TOOLS, assistant, call, result, user
from tests.transforms.chat.test_traits import NOTES
from tokenloom.transforms.core.errors import UsageError

TRACE = [
    user("Rain?"),
    assistant("", tool_calls=[call(city="Oslo")]),
    result("Dry."),
    assistant("No."),
]


@pytest.fixture(scope="module")
def reference():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture
def run(tmp_path):
    """Gives the rows' ids, and the warnings by their codes."""

    def run(*records, template=FOLDER / "qwen2_5.jinja", **options):
        input, output = tmp_path / "in.jsonl", tmp_path / "out"
        input.write_text("".join(json.dumps(record) + "\n" for record in records))
        tokenloom.run(input, tokenizer=SMOL, output=output, chat_template=str(template), **options)
        notices = json.loads((output / "stats.json").read_text())["notices"]
        ids = pq.read_table(output / "data")["input_ids"].to_pylist()
        return ids, {it["code"]: it["message"] for it in notices if it["level"] == "warning"}

    return run


def test_tools_from_a_file_go_to_each_conversation_that_has_none(run, tmp_path, reference):
    def expected(tools):
        template = (FOLDER / "qwen2_5.jinja").read_text()
        return reference.apply_chat_template(TRACE, tools, chat_template=template)["input_ids"]

    records, file = [{"messages": TRACE}, {"messages": TRACE, "tools": TOOLS[:1]}], tmp_path / "t"
    assert "in 1 record" in run(*records)[1]["calls_without_tools"]
    file.write_text(json.dumps([TOOLS[1]["function"]]), encoding="utf-8-sig")
    assert "1 record: forecast" in run(*records, tools=file)[1]["undefined_tool"]
    file.write_text(json.dumps({"tools": TOOLS}), encoding="utf-16")
    ids, warnings = run(*records, tools=file)
    assert ids == [expected(TOOLS), expected(TOOLS[:1])]
    assert not {"undefined_tool", "calls_without_tools"} & set(warnings)
    assert "tools_not_applied" in run({"text": "Plums."}, tools=file)[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is not a file"),
        (b"[{", "must hold JSON"),
        (b"[]", "defines no tool"),
        (b'[{"description": "Looks."}]', "tool 1 has no name"),
        (b"[7]", "not an object"),
        (b"\xff\xff\xff", "is not text"),
    ],
)
def test_a_bad_file_of_tools_is_refused_with_its_cause(run, tmp_path, content, cause):
    if content:
        (tmp_path / "tools.json").write_bytes(content)
    with pytest.raises(UsageError, match=rf"--tools .*tools\.json.*{cause}"):
        run({"messages": TRACE}, tools=tmp_path / "tools.json")


def test_documents_reach_the_template(run, tmp_path, reference):
    (template := tmp_path / "notes.jinja").write_text(NOTES)
    chat = {"messages": [user("When?"), assistant("At nine.")], "documents": [{"text": "At nine."}]}
    (ids,), warnings = run(chat, template=template)
    assert reference.decode(ids).startswith("<|im_start|>system\nNote: At nine.<|im_end|>")
    assert warnings == {}


def test_a_history_that_multiplies_the_tokens_is_told_with_both_figures(run):
    answers = [assistant(f"Answer {n}.", reasoning_content="Hm. " * n) for n in range(1, 9)]
    chat = {"messages": [it for answer in answers for it in (user("Go on. " * 9), answer)]}
    options = {"template": FOLDER / "qwen3.jinja", "add_token": ["<think>", "</think>"]}
    apart, warnings = run(chat, **options)
    (together,), later = run(chat, history="keep", **options)
    figures = re.findall(r"([\d,]+) tokens", warnings["history_multiplies_tokens"])
    assert figures == [f"{sum(map(len, apart)):,}", f"{len(together):,}"]
    assert "history_multiplies_tokens" not in later
    assert "history_multiplies" not in str(run({"messages": chat["messages"][:4]}, **options))


def test_a_lost_task_is_told_until_the_first_turn_is_kept(run, reference):
    task = user("Plan my trip to the coast.")
    traces = [{"messages": [task, *TRACE[1:], *TRACE * count]} for count in (0, 6)]
    options = {"max_length": 200, "train_on": "last"}
    assert run(*traces, **options)[1]["task_cut"].startswith("50")
    ids, warnings = run(*traces, keep_first_turn=True, **options)
    assert "task_cut" not in warnings
    assert [task["content"] in reference.decode(row) for row in ids] == [True, True]
    assert "task_cut" in run({"messages": [user("Go. " * 200), *TRACE[1:]]}, **options)[1]
    assert "task_cut" not in run({"messages": [TRACE[0], TRACE[-1]] * 30}, **options)[1]
