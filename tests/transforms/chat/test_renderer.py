import json

import pytest

from tests.templates import source
from tests.transforms.chat.chats import (
    CHAT,
    CHATML,
    TOOLS,
    assistant,
    call,
    chat,
    renderer_of,
    result,
    rules,
    staged,
    stock,
    system,
    tokenizer,
    trained_texts,
    user,
    warmed,
)
from tests.transforms.chat.twin import Twin
from tokenloom.transforms.chat import BUILT_IN_TEMPLATE, ChatRenderer
from tokenloom.transforms.core.choices import Task, TrainOn
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize import normalize

TWO_TURNS = chat(*CHAT.messages, user("Another."), assistant("Fig."))
CALLING = chat(user("Rain?"), assistant("", tool_calls=[call(city="Bergen")]))


def refusal(renderer, conversation):
    with pytest.raises(Rejected) as caught:
        renderer.render(conversation)
    return caught.value.reason


def test_the_answer_and_its_terminator_are_trained_and_not_the_newline_after():
    (row,) = stock("smollm2").render(CHAT)
    assert row.text.endswith("<|im_start|>assistant\nPlum.<|im_end|>\n")
    assert (trained_texts([row]), row.stop) == ([["Plum.<|im_end|>"]], "<|im_end|>")


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("gemma", "Plum.<end_of_turn>"),
        ("phi3", "Plum.<|end|>"),
        ("llama3_1_v2", "Plum.<|eot_id|>"),
        ("cohere2", "Plum.<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"),
        ("idefics3", " Plum.<end_of_utterance>"),
        ("deepseek_r1_distill", "Plum.<｜end▁of▁sentence｜>"),
        ("qwen3_5_think", "\n</think>\n\nPlum.<|im_end|>"),
        ("glm4_7", "</think>Plum.<|user|>"),
    ],
)
def test_a_turn_is_what_follows_the_generation_prompt_up_to_its_terminator(name, trained):
    assert trained_texts(stock(name).render(CHAT)) == [[trained]]


def test_the_built_in_template():
    conversation = chat(system("Be brief."), *TWO_TURNS.messages)
    (row,) = renderer_of(BUILT_IN_TEMPLATE).render(conversation)
    assert row.text == (
        "### System:\nBe brief.\n\n### Instruction:\nName a fruit."
        "\n\n### Response:\nPlum.<|im_end|>"
        "\n\n### Instruction:\nAnother.\n\n### Response:\nFig.<|im_end|>"
    )
    assert trained_texts([row]) == [["Plum.<|im_end|>", "Fig.<|im_end|>"]]
    assert refusal(renderer_of(BUILT_IN_TEMPLATE), CALLING) is Reason.TEMPLATE_IGNORES_TOOLS


@pytest.mark.parametrize("answer", ["yes", "assistant", "\n\n### Response:\nyes"])
@pytest.mark.parametrize("template", [CHATML, BUILT_IN_TEMPLATE], ids=["chatml", "built-in"])
def test_an_answer_that_also_stands_elsewhere_is_trained_in_its_own_turn_only(template, answer):
    exchange = user(f"Say {answer}"), assistant(answer)
    (row,) = renderer_of(template).render(chat(*exchange, *exchange))
    text = row.text
    for start, end in reversed(row.trained):
        text = f"{text[:start]}X<|im_end|>{text[end:]}"
    blanked = [exchange[0], assistant("X")] * 2
    assert text == tokenizer().apply_chat_template(blanked, chat_template=template, tokenize=False)


def test_a_template_that_drops_earlier_reasoning_gives_one_row_a_turn():
    conversation = chat(
        user("Name a fruit."),
        assistant("Plum.", reasoning_content="Purple."),
        user("Another."),
        assistant("<think>Sweet.</think>Fig."),
    )
    first, second = rows = stock("qwen3").render(conversation)
    assert trained_texts(rows) == [
        ["<think>\nPurple.\n</think>\n\nPlum.<|im_end|>"],
        ["<think>\nSweet.\n</think>\n\nFig.<|im_end|>"],
    ]
    assert "Purple." not in second.text
    assert (first.turns, first.message_count, second.turns) == ([1], 2, [3])


@pytest.mark.parametrize("name", ["qwen3_8", "deepseekv4_1_flash", "laguna_v4"])
def test_reasoning_in_the_text_is_not_put_after_an_empty_block_of_the_templates(name):
    inline = chat(user("Name a fruit."), assistant("<think>\nPurple.\n</think>\n\nPlum."))
    apart = [user("Name a fruit."), assistant("Plum.", reasoning_content="Purple.")]
    (row,) = warmed(stock(name), CHAT).render(inline)
    assert row.text == Twin(name).text(apart, None)
    ((start, end),) = stock(name).user_spans(inline, row)
    assert row.text[start:end] == "Name a fruit."


@pytest.mark.parametrize(
    ("name", "answer", "hint"),
    [
        ("laguna_v3", assistant("So.", reasoning_content="Hm."), "enable_thinking"),
        ("deepseek_r1_distill", assistant("<think>Hm.</think>So."), "reasoning before </think>"),
        ("gptoss", assistant("", tool_calls=[call(city="A"), call(city="Oslo")]), "every tool"),
    ],
)
def test_a_refusal_says_what_the_template_lacks(name, answer, hint):
    with pytest.raises(Rejected, match=hint):
        stock(name).render(chat(user("Why?"), answer))


def test_template_arguments_reach_the_generation_prompt():
    renderer = renderer_of(source("qwen3"), template_arguments={"enable_thinking": False})
    assert trained_texts(renderer.render(CHAT)) == [["Plum.<|im_end|>"]]


def test_the_date_is_that_of_the_rules():
    assert "05 Apr 2031" in stock("llama3_2", date="2031-04-05").render(CHAT)[0].text


def test_train_on_last_and_all():
    last = stock("smollm2", train_on=TrainOn.LAST).render(TWO_TURNS)
    assert trained_texts(last) == [["Fig.<|im_end|>"]]
    (row,) = stock("qwen3", train_on=TrainOn.ALL).render(TWO_TURNS)
    assert trained_texts([row]) == [[Twin("qwen3").text(TWO_TURNS.messages, None)]]


def test_an_untrained_turn_is_context_only():
    same = [user("Again."), assistant("Yes.")] * 3
    (row,) = stock("smollm2").render(chat(*same, untrained=[3]))
    starts = [row.text.index("Yes."), row.text.rindex("Yes.")]
    assert ([start for start, _ in row.trained], row.turns) == (starts, [1, 5])
    assert refusal(stock("smollm2"), chat(*CHAT.messages, untrained=[1])) is Reason.NOTHING_TO_TRAIN


def test_an_assistant_may_open_the_conversation_or_speak_twice():
    conversation = chat(assistant("Hello."), *CHAT.messages, assistant("Or fig."))
    assert trained_texts(stock("smollm2").render(conversation)) == [
        ["Hello.<|im_end|>", "Plum.<|im_end|>", "Or fig.<|im_end|>"]
    ]


def test_a_second_answer_in_a_row_trains_no_header_where_the_last_turn_ends_otherwise():
    ending = staged(source("olmo3_instruct"), special_tokens_map={"eos_token": "<|endoftext|>"})
    rows = ChatRenderer(ending, rules()).render(chat(*CHAT.messages, assistant("Or fig.")))
    assert trained_texts(rows) == [["Plum.<|endoftext|>"], ["Or fig.<|endoftext|>"]]


def test_the_header_is_not_trained_where_a_template_has_no_generation_prompt():
    renderer = renderer_of(CHATML[: CHATML.index("{% if add_")])
    assert trained_texts(renderer.render(TWO_TURNS)) == [["Plum.<|im_end|>", "Fig.<|im_end|>"]]


def test_a_turn_with_no_terminator_and_no_marker_after_it_gets_eos():
    template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    rows = renderer_of(template).render(TWO_TURNS)
    assert trained_texts(rows) == [[" Plum.\n<|im_end|>"], [" Fig.\n<|im_end|>"]]
    no_eos = ChatRenderer(staged(template, special_tokens_map={}), rules())
    assert refusal(no_eos, CHAT) is Reason.MASK_NOT_DERIVABLE


def test_numbered_headers_are_not_trained():
    template = (
        "{% for m in messages %}{{ m.role }} {{ loop.index }}: "
        "{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant {{ messages|length + 1 }}: {% endif %}"
    )
    (row,) = renderer_of(template).render(chat(*[user("Again."), assistant("Yes.")] * 9))
    assert trained_texts([row]) == [["Yes.<|im_end|>"] * 9]
    assert len(set(row.trained)) == 9


def test_a_template_whose_history_depends_on_the_answer_is_refused():
    template = "The last turn is {{ messages[-1].content }}\n" + CHATML
    assert refusal(renderer_of(template), CHAT) is Reason.MASK_NOT_DERIVABLE


@pytest.mark.parametrize(
    ("shown", "conversation"),
    [
        ("m.content if m.role != 'system'", chat(system("a"), *CHAT.messages)),
        (
            "m.content if m.role != 'system' or loop.first",
            chat(user("a"), system("a"), assistant("a")),
        ),
        ("m.content if m.role == 'user' or loop.last", TWO_TURNS),
        (
            "m.content if loop.revindex < 12",
            chat(user("Early."), assistant("So."), *CHAT.messages * 9),
        ),
        ("m.content[:40]", chat(user("Count."), assistant(" ".join(map(str, range(100, 200)))))),
        ("m.content.split('</think>')[-1]", chat(user("Why?"), assistant("<think>Hm.</think>So."))),
        ("m.content", chat(user("Why?"), assistant("So.", reasoning_content="So"))),
        ("m.role", CHAT),
    ],
)
def test_a_template_that_drops_text_is_refused(shown, conversation):
    renderer = renderer_of(CHATML.replace("m.content", shown))
    assert refusal(renderer, conversation) is Reason.TEMPLATE_DROPS_CONTENT


@pytest.mark.parametrize(
    ("name", "conversation"),
    [
        ("smollm2", CALLING),
        ("smollm2", chat(*CHAT.messages, tools=TOOLS)),
        ("smollm2", chat(*CALLING.messages, result("wet"), assistant("Yes."), untrained=[1])),
        ("olmo3_think", chat(user("Rain?"), result("a"), assistant("Yes."))),
    ],
)
def test_a_template_that_ignores_tools_is_refused(name, conversation):
    assert refusal(stock(name), conversation) is Reason.TEMPLATE_IGNORES_TOOLS


@pytest.mark.parametrize("name", ["qwen2_5", "deepseekv3"])
def test_arguments_are_encoded_once_whether_a_template_wants_an_object_or_a_string(name):
    ((turn,),) = trained_texts(stock(name).render(CALLING))
    assert '{"city": "Bergen"}' in turn


def test_text_that_a_template_escapes_is_not_taken_for_dropped():
    renderer = renderer_of(CHATML.replace("m.content", "m.content|tojson(ensure_ascii=true)"))
    rows = renderer.render(chat(user("Où?"), assistant("Là\nbas.")))
    assert trained_texts(rows) == [['"L\\u00e0\\nbas."<|im_end|>']]


def test_a_conversation_with_tools_takes_the_tool_use_template():
    templates = {
        "default": CHATML,
        "tool_use": "{% for t in tools %}{{ t|tojson }}{% endfor %}" + CHATML,
    }
    renderer = ChatRenderer(staged(CHATML, chat_templates=templates), rules())
    assert "tide_table" in renderer.render(chat(*CHAT.messages, tools=TOOLS))[0].text
    assert renderer.render(CHAT)[0].text.startswith("<|im_start|>user")


def test_named_templates_without_a_default_refuse_a_chat():
    renderer = ChatRenderer(staged(CHATML, chat_templates={"rag": CHATML}), rules())
    assert refusal(renderer, CHAT) is Reason.TEMPLATE_ERROR


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smollm2", "qwen2_5", "llama3_1", "gemma4", "glm4_7"])
def test_a_long_conversation_takes_one_render(name, renders):
    exchange = (
        CHAT.messages
        if name == "smollm2"
        else [*CALLING.messages, result("wet"), *TWO_TURNS.messages[1:]]
    )
    stock(name).render(chat(*exchange * 40))
    renders.clear()
    (row,) = stock(name).render(chat(*exchange * 50))
    assert renders == [len(exchange) * 50]
    assert len(row.trained) == sum(message["role"] == "assistant" for message in exchange) * 50


@pytest.mark.parametrize("name", ["smollm2", "gemma3", "idefics3", "glm4_7", "mistral"])
def test_user_spans_are_the_users_own_words(name):
    conversation = chat(system("user"), user(" user\n"), assistant("a"), user("a"), assistant("a"))
    (row,) = stock(name).render(conversation)
    text = row.text
    for start, end in reversed(stock(name).user_spans(conversation, row)):
        text = f"{text[:start]}X{text[end:]}"
    blanked = chat(system("user"), user(" X\n"), assistant("a"), user("X"), assistant("a"))
    assert text == stock(name).render(blanked)[0].text


def test_a_long_question_is_located_whole():
    questions = ["Why? " * 20_000 + "So?", "And?", "How? " * 9_000 + "So?"]
    conversation = chat(*(m for text in questions for m in (user(f" {text}"), assistant("a"))))
    (row,) = stock("llama3_1").render(conversation)
    spans = stock("llama3_1").user_spans(conversation, row)
    assert [row.text[start:end] for start, end in spans] == questions


@pytest.mark.parametrize(
    ("file", "name"),
    [("glaive_toolcall_en_demo.json", "qwen2_5"), ("reason_tool_use_demo_50.jsonl", "qwen3")],
)
def test_real_tool_conversations_equal_the_twin(data, file, name):
    text = (data / file).read_text(encoding="utf-8")
    lines = text.split("\n")[:-1]
    values = json.loads(text) if file.endswith(".json") else list(map(json.loads, lines))
    records = normalize(RawRecords(values, list(range(len(values))), [], 0), {}, Task.SFT)
    assert len(records.values) == len(values) >= 49
    for conversation in records.values:
        rows = [
            (row.text, row.trained, row.message_count) for row in stock(name).render(conversation)
        ]
        assert rows == Twin(name).rows(conversation)


def trained_without_its_tokens(name, conversation):
    """Under another model's template, whose control strings are plain text in the vocabulary."""
    plain = staged(source(name), control_strings=("<|im_end|>",), added_strings=())
    rows = ChatRenderer(plain, rules()).render(conversation)
    return [text for row in trained_texts(rows) for text in row]


@pytest.mark.parametrize(("name", "stop"), [("gptoss", "<|call|>"), ("gemma4", "<|tool_response>")])
def test_a_call_may_end_with_a_tag_that_is_no_token(name, stop):
    conversation = chat(*CALLING.messages, result("Dry."), assistant("No."), tools=TOOLS)
    called, answered = trained_without_its_tokens(name, conversation)
    assert "Bergen" in called
    assert called.endswith(stop)
    assert "No." in answered


def test_a_header_after_the_last_turn_is_not_trained_though_it_is_no_token():
    assert trained_without_its_tokens("llama3_1_v2", CHAT) == ["Plum.<|eot_id|>"]
