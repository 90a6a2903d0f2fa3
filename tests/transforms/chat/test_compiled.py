import random

import pytest

from tests.templates import source, stock_names
from tests.transforms.chat.chats import (
    CHAT,
    CHATML,
    TOOLS,
    assistant,
    call,
    chat,
    renderer_of,
    result,
    stock,
    tokenizer,
    trained_texts,
    user,
    warmed,
)
from tokenloom.transforms.chat import compiled
from tokenloom.transforms.core.choices import TrainOn
from tokenloom.transforms.core.rejects import Rejected


@pytest.mark.parametrize("name", ["smollm2", "llama3_1", "gemma3", "qwen2_5", "qwen3"])
def test_a_shape_that_keeps_coming_needs_no_render(name, renders):
    renderer = warmed(stock(name), CHAT)
    renders.clear()
    (row,) = renderer.render(chat(user("Why?"), assistant("Because.")))
    assert renders == []
    assert trained_texts([row])[0][0].endswith(f"Because.{row.stop}")


@pytest.mark.parametrize(
    "look",
    [
        "{% if 'pl' in m.content %}!{% endif %}",
        "{% if 'm a' in m.content + ' a' %}!{% endif %}",
        "{% if m.content in ['plum'] %}!{% endif %}",
        "{% if m.content == 'plum' %}!{% endif %}",
        "{% if m.content is eq('plum') %}!{% endif %}",
        "{% if 'plum' is eq(m.content) %}!{% endif %}",
        "{% if m.content|length < 5 %}!{% endif %}",
        "{% if m.content[0] == 'p' %}!{% endif %}",
        "{% if m.content[:2] == 'pl' %}!{% endif %}",
        "{% if m.content.startswith('pl') %}!{% endif %}",
        "{% if m.content.endswith(('x', 'um')) %}!{% endif %}",
        "{% if m.content.isalpha() %}!{% endif %}",
        "{% if m['content']['isalpha']() %}!{% endif %}",
        "{% if m.content.split('u')|length > 1 %}!{% endif %}",
        "{% if not m.content.strip('lmpu') %}!{% endif %}",
        "{% if 'plums'.startswith(m.content) %}!{% endif %}",
        "{% if m == {'role': 'user', 'content': 'plum'} %}!{% endif %}",
        "{% if {'plum': 1}[m.content] %}!{% endif %}",
        "{% if {m.content: 1}.plum %}!{% endif %}",
        "{% if messages|selectattr('content', 'eq', 'plum')|list %}!{% endif %}",
        "{% for c in m.content %}{% if c == 'u' %}!{% endif %}{% endfor %}",
        "{% set s %}<{{ m.content }}>{% endset %}{% if s == '<plum>' %}!{% endif %}",
        "{% macro f(x) %}{{ x ~ '.' }}{% endmacro %}{% if f(m.content) == 'plum.' %}!{% endif %}",
        "{% set n = namespace(x=m.content) %}{% if n.x == 'plum' %}!{% endif %}",
        "{% if m.get('content') == 'plum' %}!{% endif %}",
        "{% filter replace('u', '!') %}{{ m.content }}{% endfilter %}",
        "{{ m.content.replace('u', '!') }}",
        "{{ m.content|trim }}|",
        "{{ m.content.lstrip() }}|",
        "{{ m.content|tojson }}",
        "{{ [m.content] }}",
        "{{ '%r' % m.content }}",
        "{{ '{!r}'.format(m.content) }}",
        "{{ ''|safe + m.content }}",
        "{% autoescape true %}{{ m.content }}{% endautoescape %}",
    ],
)
def test_a_template_that_looks_at_the_text_is_obeyed(look):
    template = CHATML.replace(
        "{{ m.content }}", f"{{% if loop.first %}}{look}{{% endif %}}:{{{{ m.content }}}}"
    )
    renderer = warmed(renderer_of(template), CHAT)
    for request in ("plum", ' "<it\'s>"\n', "Other words."):
        conversation = chat(user(request), assistant("Yes."))
        expected = tokenizer().apply_chat_template(
            conversation.messages, chat_template=template, tokenize=False
        )
        assert renderer.render(conversation)[0].text == expected


def test_an_answer_that_brings_the_prompts_think_tag_is_trained_after_it():
    renderer = warmed(stock("olmo3_think"), CHAT)
    rows = renderer.render(chat(user("Why?"), assistant("<think>Hm.</think>So.")))
    assert trained_texts(rows) == [["Hm.</think>So.<|im_end|>"]]


def test_an_answers_own_white_space_is_not_passed_over_to_reach_the_prompts_think_tag():
    rows = stock("olmo3_think").render(chat(user("Why?"), assistant("\n<think>Hm.</think>So.")))
    assert trained_texts(rows) == [["\n<think>Hm.</think>So.<|im_end|>"]]


@pytest.mark.parametrize("train_on", TrainOn)
def test_compiled_rows_equal_rendered_ones_and_share_nothing(train_on):
    conversation = chat(*CHAT.messages, user(" And?"), assistant("Fig.\n"), user("Thanks."))
    renderer = renderer_of(CHATML, train_on=train_on)
    rendered = renderer.render(conversation)
    warmed(renderer, conversation).render(conversation)[0].turns.clear()
    assert renderer.render(conversation) == rendered


def tool_chat(text="Rain?", arguments=None, answer='{"rain": true}', tools=TOOLS):
    calling = assistant("", tool_calls=[call(**arguments or {"city": "Oslo"})])
    return chat(user(text), calling, result(answer), assistant("Yes."), tools=tools)


def outcome(renderer, conversation):
    try:
        return renderer.render(conversation)
    except Rejected as rejected:
        return rejected.detail


def assert_compiling_changes_nothing(template, conversations, monkeypatch):
    monkeypatch.setattr(compiled, "USES_BEFORE_COMPILING", 0)
    slow = renderer_of(template)
    expected = [outcome(slow, conversation) for conversation in conversations]
    monkeypatch.setattr(compiled, "USES_BEFORE_COMPILING", 1)
    fast = renderer_of(template)
    for conversation, rows in zip(conversations, expected, strict=True):
        assert outcome(fast, conversation) == rows, conversation


@pytest.mark.parametrize("name", ["qwen3", "qwen2_5", "llama3_1", "gptoss"])
def test_a_tool_chat_needs_no_render_but_one_for_a_new_list_of_tools(name, renders):
    renderer = warmed(stock(name), tool_chat())
    renders.clear()
    rows = renderer.render(tool_chat("Snow?", {"days": [1, "é"]}, 'It "is".'))
    assert renders == []
    assert any('{"days": [1, "é"]}' in text for texts in trained_texts(rows) for text in texts)
    assert "tide_table" not in renderer.render(tool_chat(tools=TOOLS[:1]))[-1].text
    assert renders == [1]


@pytest.mark.parametrize(
    "look",
    [
        "{{ arguments.city }}",
        "{{ arguments['city'] }}",
        "{{ arguments.split }}",
        "{{ arguments.get('city') }}",
        "{{ 'city' in arguments }}",
        "{{ arguments|length }}",
        "{{ arguments is sequence }}",
        "{{ arguments }}",
        "{{ arguments|tojson(indent=1) }}",
        "{{ arguments|tojson(ensure_ascii=true) }}",
        "{{ 'Ås' in arguments|tojson }}",
        "{{ (arguments|tojson)|tojson }}",
        "{{ [arguments]|tojson }}",
        "{% for key in arguments %}{{ key }}{% endfor %}",
        "{% for it in arguments|list %}{{ it }}{% endfor %}",
        "{{ tools|length }}",
        "{{ tools[-1].function.name }}",
        "{{ tools|tojson }}",
        "{% for t in tools %}{{ t.function.name == m.tool_calls[0].function.name }}{% endfor %}",
        "{% for t in tools %}{{ t.function.description|upper }}{% endfor %}",
        "{% set n = namespace(x=0) %}{% for t in tools %}{% set n.x = n.x + 1 %}{% endfor %}"
        "{{ n.x }}",
    ],
)
def test_a_template_that_looks_into_arguments_or_tools_is_obeyed(look, monkeypatch):
    template = "{% if tools %}{% for t in tools %}{{ t|tojson }}{% endfor %}{% endif %}"
    template += CHATML.replace(
        "{{ m.content }}",
        "{{ m.content }}{% for c in m.tool_calls %}{% set arguments = c.function.arguments %}"
        f"{{{{ c.function.name }}}}{{{{ arguments|tojson }}}}{look}{{% endfor %}}",
    )
    others = [{"split": "Ås"}, {"city": "Bø", "days": 2}]
    chats = [tool_chat(), tool_chat(tools=TOOLS[1:]), *(tool_chat(arguments=it) for it in others)]
    assert_compiling_changes_nothing(template, chats, monkeypatch)


def test_a_list_of_tools_that_is_trimmed_is_rendered(monkeypatch):
    listed = "{% for t in tools %}{{ t.function.name }} {% endfor %}"
    template = f"{{% if tools %}}{{% set s %}}{listed}{{% endset %}}{{{{ s|trim }}}}{{% endif %}}"
    chats = [chat(*CHAT.messages, tools=tools) for tools in (TOOLS, TOOLS[1:])]
    assert_compiling_changes_nothing(template + CHATML, chats, monkeypatch)


_ODD_TEXTS = [
    *("Plum.", " Plum.", "Plum.\n", "\n", 'Say "é"\\\n\t.', "{", "<", "<|im_end|>", "zqtext0qz"),
    *("<think>Hm.</think>So.", "Hm.</think>So.", "<tool_response>1</tool_response>", "/no_think"),
    *("<tool_call>\n{}\n</tool_call>", "assistant", "<|channel|>final<|message|>"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({"qwen3", "llama3_1", "gptoss", *stock_names()[::12]}))
def test_compiled_tool_chats_equal_rendered_ones_whatever_they_hold(name, monkeypatch):
    chance = random.Random(0)

    def text():
        return chance.choice(_ODD_TEXTS) if chance.random() < 0.12 else f"No. {chance.random():.3}"

    def conversation(form):
        thought = {"reasoning_content": text()} if form % 2 else {}
        calls = [call(n, **{text(): [text(), 1.5]}) for n in range(1 + (form == 4))]
        beside = text() if form == 2 else ""
        steps = [assistant(beside, tool_calls=calls, **thought)]
        steps += [result(text(), n) for n in range(len(calls))]
        more = [user(text()), assistant(text())] * (form == 3)
        tool = {"type": "function", "function": {**TOOLS[0]["function"], "description": text()}}
        turns = user(text()), *steps * (form < 5), assistant(text(), **thought), *more
        return chat(*turns, tools=[tool] if form < 6 else None)

    chats = [conversation(form) for form in (0, 1, 2, 3, 4, 5, 7) for _ in range(12)]
    assert_compiling_changes_nothing(source(name), chats, monkeypatch)
