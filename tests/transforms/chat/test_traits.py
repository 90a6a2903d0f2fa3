"""Raw records under templates with needs of their own: calls, results, documents and own keys."""

import functools
import json
import random
import re
from dataclasses import replace

import pytest

from tests.templates import source, stock_names
from tests.transforms.chat.chats import CHATML, assistant, renderer_of, stock, trained_texts, user
from tests.transforms.chat.twin import Twin
from tests.transforms.normalize.reading import normalized
from tokenloom.transforms.core.choices import History, Task
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Shaping

NOTES = (
    "{% for it in documents or [] %}<|im_start|>system\nNote: {{ it.text }}<|im_end|>\n{% endfor %}"
    + CHATML
)
WITH_CALLS = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    + CHATML.replace(
        "}}<|im_end|>", "}}{% for it in m.tool_calls or [] %}CALL{% endfor %}<|im_end|>"
    )
)
NINE = WITH_CALLS.replace(
    "CALL",
    "{{ raise_exception('Nine.') if it.id is not defined or it.id | length != 9 }}"
    "{{ it.function | tojson }}",
)
NAMED_BY_ID = WITH_CALLS.replace("CALL", "{{ it.id }} {{ it.function.arguments | tojson }}")


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": "Looks.", "parameters": parameters}
    return {"type": "function", "function": function}


def call(name, id=None, **arguments):
    function = {"name": name, "arguments": arguments}
    return {**({"id": id} if id else {}), "type": "function", "function": function}


def calls(*each):
    return assistant("", tool_calls=list(each))


def result(text, id=None, **more):
    return {"role": "tool", "content": text, **({"tool_call_id": id} if id else {}), **more}


def item(name, **arguments):
    return {"from": "function_call", "value": json.dumps({"name": name, "arguments": arguments})}


TEXT = {"type": "string", "description": "Where."}
TOOLS = [tool("tide", port=TEXT), tool("wind", hill=TEXT)]
ASK, DONE = user("Sea and air?"), assistant("Fine.")
TIDE, WIND = call("tide", "a", port="Hull"), call("wind", "b", hill="Tor")


@functools.cache
def under(template):
    renderer = renderer_of(template) if "{" in template else stock(template)
    return renderer, Shaping(template=renderer.traits())


def read(template, *messages, **fields):
    record = {"messages": list(messages), **fields}
    return normalized(record, task=Task.SFT, shaping=under(template)[1])


def rows(template, *messages, **fields):
    records = read(template, *messages, **fields)
    assert records.rejects == []
    return under(template)[0].render(records.values[0])


def text(template, *messages, **fields):
    return rows(template, *messages, **fields)[-1].text


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_each_records_documents_reach_a_template_that_shows_them(spell):
    for passage in ("Opens at nine.", "Shuts at five."):
        documents = spell([{"title": "Hours", "text": passage}])
        assert read(NOTES, ASK, DONE, documents=documents).unused_fields == set()
        (row,) = rows(NOTES, ASK, DONE, documents=documents)
        assert row.text.startswith(f"<|im_start|>system\nNote: {passage}<|im_end|>\n<|im_start|>u")
        assert trained_texts([row]) == [["Fine.<|im_end|>"]]


def test_what_the_template_does_not_show_stays_unused():
    turn = assistant("Fine.", function_calls="tide()")
    records = read("qwen3", ASK, turn, documents=[{"text": "Nine."}], reasoning_effort="low")
    assert records.unused_fields == {"documents", "messages[].function_calls", "reasoning_effort"}
    switch = "{% if thinking %}<|im_start|>system\nThink.<|im_end|>\n{% endif %}" + CHATML
    assert read(switch, ASK, DONE, thinking="Long thoughts.").unused_fields == {"thinking"}
    assert "Reasoning: low" in text("gptoss", ASK, DONE, reasoning_effort="low")


@pytest.mark.parametrize(
    ("name", "fields", "shown"),
    [
        ("glm5_3", {"reasoning_effort": "low"}, "Reasoning Effort: Low"),
        ("qwen3_8", {"reasoning_effort": "low"}, "effort is set to low"),
        ("muse_spark", {"reasoning_effort": "low"}, "Reasoning strength: 8."),
        ("mistral_medium_3_5", {"reasoning_effort": "high"}, '"reasoning_effort": "high"'),
        ("llama3_1", {"builtin_tools": ["brave_search"]}, "Tools: brave_search"),
    ],
)
def test_a_field_by_which_the_template_chooses_its_words_reaches_it(name, fields, shown):
    assert shown in text(name, ASK, DONE, **fields) and shown not in text(name, ASK, DONE)


def test_running_text_under_the_name_of_a_setting_is_still_unread():
    setting = "{% if thinking == 'on' %}<|im_start|>system\nThink.<|im_end|>\n{% endif %}" + CHATML
    assert "Think." in text(setting, ASK, DONE, thinking="on")
    (found,) = read(setting, ASK, DONE, thinking="Long thoughts.").unread.texts.values()
    assert found.excerpt == "Long thoughts."


def test_a_document_whose_text_is_under_another_key_is_rejected():
    with pytest.raises(Rejected, match="the text of a document"):
        rows(NOTES, ASK, DONE, documents=[{"content": "Opens at nine."}])


@pytest.mark.parametrize("content", ["Checking.", None])
def test_a_turns_own_keys_reach_the_template(content):
    system = {"role": "system", "content": "Use tools.", "functions": json.dumps(TOOLS)}
    turn = assistant(content, function_calls='tide(port="Hull")')
    found = rows("olmo3_instruct", system, ASK, turn, {"role": "environment", "content": "2"}, DONE)
    called = f'{content or ""}<function_calls>tide(port="Hull")</function_calls><|im_end|>'
    assert trained_texts(found) == [[called, "Fine.<|im_end|>"]]
    assert f"<functions>{json.dumps(TOOLS)}</functions>" in found[0].text


@pytest.mark.parametrize("name", ["qwen2_5", "gemma4", "glm4_7"])
def test_tags_in_the_text_are_written_once_and_in_the_templates_way(name):
    called = "\n".join(
        f"<tool_call>\n{json.dumps(it['function'])}\n</tool_call>" for it in (TIDE, WIND)
    )
    results = "<tool_response>\nlow\n</tool_response>\n<tool_response>\ncalm\n</tool_response>"
    right = [ASK, calls(TIDE, WIND), result("low", "a"), result("calm", "b"), DONE]
    found = text(name, ASK, assistant(called), result(results), DONE, tools=TOOLS)
    assert found == Twin(name).text(right, TOOLS) + Twin(name).added_stop(DONE)


def test_tags_that_are_only_talked_about_stay():
    answer = assistant("Write <tool_call>JSON</tool_call>")
    assert answer["content"] in text("gemma4", ASK, answer, tools=TOOLS)


@pytest.mark.slow
@pytest.mark.parametrize("name", stock_names())
def test_results_stay_with_their_calls_however_a_record_pairs_them(name):
    """Whatever the order, the reader of the row must pair "low" with tide and "calm" with wind."""
    traits = under(name)[1].template
    if not (traits.shows_calls and traits.shows_tools):
        return
    tide, wind = item("tide", port="Hull"), item("wind", hill="Tor")
    spellings = [
        [tide, wind, result("low1"), result("calm1")],
        [tide, wind, result("calm1", name="wind"), result("low1", name="tide")],
    ]
    if not traits.one_call_a_turn:
        spellings.append([calls(TIDE, WIND), result("calm1", "b"), result("low1", "a")])
    for step in spellings:
        row = text(name, ASK, *step, DONE, tools=TOOLS).rpartition(ASK["content"])[2]
        words = " ".join(re.findall("tide|wind|low1|calm1|unknown", row))
        assert re.fullmatch(
            "(tide )+(wind )+(low1 calm1|(tide )+low1 (wind )+calm1|(wind )+calm1 (tide )+low1)"
            "|(tide )+low1 (wind )+calm1",
            words,
        )


def test_shuffled_results_of_one_tool_come_in_the_order_of_their_calls():
    rng = random.Random(0)
    for count in range(2, 7):
        asked = calls(*(call("tide", f"c{n}", port=f"p{n}") for n in range(count)))
        results = [result(f"r{n}", f"c{n}") for n in range(count)]
        right = Twin("qwen2_5").text([ASK, asked, *results, DONE], TOOLS)
        assert text("qwen2_5", ASK, asked, *rng.sample(results, count), DONE, tools=TOOLS) == right


@pytest.mark.parametrize(("name", "only"), [("qwen2_5", result("7", "b")), ("gemma4", result("7"))])
def test_a_result_that_would_be_taken_for_another_calls_is_rejected(name, only):
    (reject,) = read(name, ASK, calls(TIDE, WIND), only, DONE, tools=TOOLS).rejects
    assert (reject.reason, "one result" in reject.detail) == (Reason.INVALID_TOOL_CALL, True)


@pytest.mark.parametrize("between", [assistant("Checking both."), user("Well?")])
def test_results_are_put_in_order_across_a_turn_before_them(between):
    start, low, calm = [ASK, calls(TIDE, WIND), between], result("low", "a"), result("calm", "b")
    right = Twin("qwen2_5").text([*start, low, calm, DONE], TOOLS)
    assert text("qwen2_5", *start, calm, low, DONE, tools=TOOLS) == right


@pytest.mark.parametrize("name", ["gptoss", "qwen2_5"])
@pytest.mark.parametrize(
    "step",
    [
        [calls(TIDE), user("And air?"), calls(WIND), result("calm", "b"), result("low", "a")],
        [calls(TIDE), result("calm", "z", name="wind")],
    ],
)
def test_a_result_after_other_calls_than_its_own_is_rejected(name, step):
    (reject,) = read(name, ASK, *step, DONE, tools=TOOLS).rejects
    assert (reject.reason, "after its call" in reject.detail) == (Reason.INVALID_TOOL_CALL, True)


def test_ids_that_each_step_uses_again_and_names_of_no_tool_are_no_fault():
    steps = [calls(TIDE), result("low", "a"), calls(WIND | {"id": "a"}), result("7", "a", name="x")]
    steps += [calls(call("tide", port="Hove")), result("high", "a")]
    right = Twin("qwen2_5").text([ASK, *steps, DONE], TOOLS)
    assert text("qwen2_5", ASK, *steps, DONE, tools=TOOLS) == right


@pytest.mark.parametrize("is_one_message", [True, False])
def test_gemmas_own_tool_responses_are_shown_and_never_trained(is_one_message):
    step = calls(TIDE) | {"tool_responses": [{"name": "tide", "response": "ebb"}]}
    turns = [step | DONE] if is_one_message else [step, DONE]
    (row,) = rows("gemma4_v10", ASK, *turns, tools=TOOLS)
    assert row.text == Twin("gemma4_v10").text([ASK, step | DONE], TOOLS)
    ((called, answer),) = trained_texts([row])
    assert ("Hull" in called, "ebb" in called, answer) == (True, False, "Fine.<turn|>")


def test_a_file_of_tools_leaves_those_on_a_system_turn_alone():
    system = {"role": "system", "content": "Use tools.", "functions": json.dumps(TOOLS[:1])}
    shaping = replace(under("olmo3_instruct")[1], tools=json.dumps(TOOLS[1:]))
    records = (
        {"messages": [*start, ASK, DONE]}
        for start in ([system], [], [system | {"functions": "[]"}])
    )
    found = normalized(*records, task=Task.SFT, shaping=shaping).values
    assert [it.tools for it in found] == [None, TOOLS[1:], TOOLS[1:]]


def test_calls_of_their_own_stay_apart_under_a_template_that_takes_one_a_turn():
    apart = rows("gptoss", ASK, item("tide", port="Hull"), item("wind", hill="Tor"), tools=TOOLS)
    assert apart[0].text == Twin("gptoss").text([ASK, calls(TIDE), calls(WIND)], TOOLS)
    assert [len(row.turns) for row in apart] == [2]


@pytest.mark.parametrize("id", [None, "1", "call_oIHazX6yQrB8hUwl", "ninechars"])
def test_a_template_that_insists_on_ids_of_nine_characters_gets_them(id):
    found = rows(NINE, ASK, calls(call("tide", id, port="Hull")), result("low", id), DONE)
    called = '{"name": "tide", "arguments": {"port": "Hull"}}<|im_end|>'
    assert trained_texts(found) == [[called, "Fine.<|im_end|>"]]


def test_a_tools_name_may_stand_inside_the_id_and_must_stand_somewhere():
    found = rows(NAMED_BY_ID, ASK, calls(call("tide", "functions.tide:0", port="Hull")))
    assert trained_texts(found) == [['functions.tide:0 {"port": "Hull"}<|im_end|>']]
    for id in ("call_7", None):
        with pytest.raises(Rejected, match="an id with the name in it"):
            rows(NAMED_BY_ID, ASK, calls(call("tide", id, port="Hull")))


@pytest.mark.parametrize("opener", ["", "<jupyter_text>"])
@pytest.mark.parametrize(
    ("header", "ending", "stop"),
    [
        ("<|im_start|>{}\n", "<|im_end|>\n", "<|im_end|>"),
        ("<|{}|>\n", "<|end|>\n", "<|end|>"),
        ("### {}:\n", "<|im_end|>\n\n", "<|im_end|>"),
        ("<|{}|>\n", "", "<|user|>"),
    ],
)
def test_a_template_that_always_ends_with_a_header(header, ending, stop, opener):
    template = (
        "{% for m in messages %}" + header.format("{{ m.role }}")
        + "{{ '" + opener + "' if m.role == 'assistant' }}{{ m.content + " + repr(ending) + " }}"
        + "{% endfor %}{{ " + repr(header.format("assistant")) + " }}"
    )  # fmt: skip
    found = rows(template, ASK, assistant("Wren."), ASK, DONE)
    assert trained_texts(found) == [[f"{opener}Wren.{stop}", f"{opener}Fine.{stop}"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", [it for it in stock_names() if "</think>" in source(it)])
def test_reasoning_with_only_its_closing_tag_is_reasoning(name):
    def outcome(turn):
        try:
            return re.sub(r"\s", "", text(name, ASK, turn))
        except Rejected:
            return None

    if right := outcome(assistant("Wren.", reasoning_content="Small.")):
        assert outcome(assistant("Small.\n</think>\n\nWren.")) == right


def test_nulls_that_a_table_padded_in_are_removed_and_meant_ones_stay():
    right = tool("tide", port=TEXT, day={"type": "object", "properties": {}, "default": None})
    day = {"type": "object", "properties": {"gust": None}, "default": None, "enum": None}
    padded = tool("tide", port={**TEXT, "items": None}, hill=None, day=day)
    asked = calls(call("tide", port=None, hill=None, day={"gust": None}))
    expected = Twin("qwen2_5").text([ASK, calls(call("tide", port=None, day={}))], [right])
    assert text("qwen2_5", ASK, asked, tools=[padded]) == expected


def test_one_result_for_several_calls_of_one_tool_is_that_tools():
    asked = calls(call("tide", port="Hull"), call("tide", port="Leith"))
    expected = Twin("gemma4").text([ASK, asked, result("2 and 3"), DONE], TOOLS)
    assert text("gemma4", ASK, asked, result("2 and 3"), DONE, tools=TOOLS) == expected


def test_an_instruction_gets_the_tools_of_the_file_too():
    record, shaping = {"instruction": "Hi.", "output": "Yes?"}, Shaping(tools=json.dumps(TOOLS))
    assert normalized(record, shaping=shaping).values[0].tools == TOOLS


@pytest.mark.parametrize("history", list(History))
def test_documents_stand_once_before_turns_that_the_template_rewrites(history):
    template = NOTES.replace("{{ m.content", "{{ m.reasoning_content if loop.last }}{{ m.content")
    renderer, turn = renderer_of(template, history=history), {**DONE, "reasoning_content": "Hm. "}
    (chat,) = read(template, ASK, turn, ASK, turn, documents=[{"text": "Nine."}]).values
    found = renderer.render(chat)
    assert [row.text.count("Note: Nine.") for row in found] == [1] * (2 - (history == "keep"))
    assert [it for row in trained_texts(found) for it in row] == ["Hm. Fine.<|im_end|>"] * 2
