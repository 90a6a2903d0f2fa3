import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.transforms.chat.chats import CHAT, TOOLS, tokenizer
from tokenloom.transforms.chat.sandbox import Template
from tokenloom.transforms.chat.sandbox.runtime import to_json
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rejects import Reason, Rejected


def render(source):
    return Template(source, {}, datetime(2031, 4, 5)).render(CHAT.messages, TOOLS)


@pytest.mark.parametrize(
    "source",
    [
        "{{ {'b': '<é>', 'a': none}|tojson }} {{ tools|tojson(indent=2, sort_keys=true) }}",
        "{% for n in range(9) %}{% if n < 2 %}{% continue %}{% endif %}{{ n }}{% endfor %}",
        "{% for n in range(9) %}{{ n }}{% break %}{% endfor %}",
        "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
        "  {% if true %}\n  a\n  {% endif %}\nb\n",
        "{% set n = namespace(self=1) %}{% set n.y = 2 %}{{ n.self }}{{ n.y }}{{ n.z is defined }}",
        "{{ dict(a=1) }}{{ dict.fromkeys('ab') }}{{ documents }}",
        "{{ {'items': 1}.items()|list }}{{ messages[0].nothing }}{{ messages[0].get('role') }}",
    ],
)
def test_a_template_writes_what_it_writes_under_transformers(source):
    expected = tokenizer().apply_chat_template(
        CHAT.messages, TOOLS, chat_template=source, tokenize=False
    )
    assert render(source) == expected


def test_the_clock_stands_at_the_given_date():
    assert render("{{ strftime_now('%Y-%m-%d %H:%M') }}") == "2031-04-05 00:00"


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages[0].__class__.__name__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ '{0.__class__.__name__}'.format(messages) }}",
        "{% for m in messages %}{{ loop._iterable.pop() }}{% endfor %}",
        "{{ messages.pop() }}",
        "{{ messages[0].update(role='x') }}",
        "{{ dict.clear(messages[0]) }}",
        "{% set n = namespace(__html__=1) %}",
        "{% set n = namespace() %}{% set n._x = 1 %}",
        "{% include 'setup.py' %}",
        "{{ range(10 ** 9)|length }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_a_template_can_reach_no_internals_and_change_no_input(source):
    with pytest.raises(Rejected) as caught:
        render(source)
    assert caught.value.reason is Reason.TEMPLATE_ERROR
    assert [message["role"] for message in CHAT.messages] == ["user", "assistant"]


def test_a_templates_own_error_is_quoted_without_its_control_characters():
    with pytest.raises(Rejected, match="No system") as caught:
        render("{{ raise_exception('No system\\x1b[2J') }}")
    assert "\x1b" not in caught.value.detail


def test_broken_jinja_is_a_usage_error_with_its_line():
    with pytest.raises(UsageError, match="line 2"):
        render("fine\n{% if %}")


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=8,
    ),
    st.sampled_from([None, 0, 1, 4, "\t"]),
    st.booleans(),
)
def test_tojson_writes_what_pythons_encoder_writes(value, indent, ensure_ascii):
    expected = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii)
    assert to_json(value, ensure_ascii, indent) == expected
