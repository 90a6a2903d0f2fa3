import pytest

from tests.transforms.chat.chats import (
    CHAT,
    CHATML,
    assistant,
    chat,
    renderer_of,
    stock,
    tokenizer,
    trained_texts,
    user,
    warmed,
)
from tokenloom.transforms.core.choices import TrainOn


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
