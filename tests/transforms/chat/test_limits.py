from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.transforms.chat.chats import CHAT, CHATML, assistant, chat, renderer_of, user
from tokenloom.transforms.chat.sandbox import Template, TemplateStopped
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rejects import Reason, Rejected

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
BIG = "{% set s = 'a\n' * 500000 %}"


def render(source, messages=CHAT.messages):
    return Template(source, {}, datetime.min).render(messages, None)


def repeatedly(first, step):
    loop = f"{{% for _ in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={first}) %}}{loop}{{{{ n.x }}}}"


@pytest.fixture
def low_limit(monkeypatch):
    """For what takes every single step before it is stopped."""
    monkeypatch.setattr("tokenloom.transforms.chat.sandbox.limits.MOST_STEPS", 10_000)


@pytest.mark.parametrize(
    "source",
    [
        ENDLESS,
        ENDLESS.replace("range(99999)", "range(99999)|select('number')"),
        ENDLESS.replace("{% endfor %}", "{% if b == -1 %}{% break %}{% endif %}{% endfor %}", 1),
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
        "{% for a in [1, 2] recursive %}{{ loop([1, 2]) if loop.depth < 60 }}{% endfor %}",
        repeatedly("[1]", "[n.x, n.x]"),
        repeatedly("1", "{'a': n.x, 'b': n.x}"),
    ],
)
def test_an_endless_template_is_stopped(source, low_limit):
    with pytest.raises(TemplateStopped, match=r"took more than [\d,]+ steps"):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a' * 10 ** 12 }}",
        "{{ 10 ** 12 * [1] }}",
        "{{ 9 ** (9 ** 99) }}",
        "{{ 'a'|center(10 ** 12) }}",
        "{{ 'a'.ljust(10 ** 12) }}",
        "{{ '%999999999999d' % 1 }}",
        "{{ '%*d' % (10 ** 12, 1) }}",
        "{{ '%999999999999d'|format(1) }}",
        "{{ '{:>999999999999}'.format(1) }}",
        "{{ messages|tojson(indent=10 ** 12) }}",
        "{{ [1]|batch(10 ** 12, 0)|list }}",
        BIG + "{{ s|replace('a', s) }}",
        BIG + "{{ s|replace(old='a', new=s) }}",
        BIG + "{{ s.replace('a', s) }}",
        BIG + "{{ range(99999)|join(s) }}",
        BIG + "{{ s.join(range(99999)|map('string')) }}",
        BIG + "{{ s|indent(s) }}",
        BIG + "{% for _ in range(99999) %}{{ s }}{% endfor %}",
        BIG + "{% set t %}{% for _ in range(99999) %}{{ s|upper }}{% endfor %}{% endset %}",
        repeatedly("'a'", "n.x + n.x"),
        repeatedly("'a'", "n.x ~ n.x"),
        repeatedly("'a'", "'%s%s' % (n.x, n.x)"),
        repeatedly("'a'", "'{0}{0}'.format(n.x)"),
        repeatedly("'\"'", "n.x|tojson"),
        repeatedly("[1]", "n.x + n.x"),
        repeatedly("3", "n.x * n.x"),
    ],
)
def test_a_template_that_builds_something_huge_is_stopped(source):
    with pytest.raises(TemplateStopped, match="more than"):
        render(source)


@pytest.mark.slow
def test_the_limits_grow_with_the_input(low_limit):
    each_character = "{% for c in messages[0].content %}{% endfor %}{{ messages[0].content + '.' }}"
    assert len(render(each_character, [user("a" * 17_000_000)])) == 17_000_001


def test_a_loop_that_breaks_early_is_charged_for_what_it_ran(low_limit):
    assert render("{% for n in range(99999) %}{{ n }}{% break %}{% endfor %}") == "0"


def test_each_thread_has_its_own_budget():
    with ThreadPoolExecutor(2) as threads:
        stopped, sound = threads.submit(render, ENDLESS), threads.submit(render, CHATML)
    assert isinstance(stopped.exception(), TemplateStopped)
    assert "Plum." in sound.result()


def test_a_template_that_never_finishes_fails_before_any_record(low_limit):
    with pytest.raises(UsageError, match="The chat template was stopped: it took more than"):
        renderer_of(ENDLESS + CHATML)


def test_a_template_that_hangs_on_one_record_rejects_that_record(low_limit):
    renderer = renderer_of(
        f"{{% if 'Hang' in messages[0].content %}}{ENDLESS}{{% endif %}}{CHATML}"
    )
    with pytest.raises(Rejected, match="was stopped") as caught:
        renderer.render(chat(user("Hang."), assistant("No.")))
    assert caught.value.reason is Reason.TEMPLATE_ERROR
    assert len(renderer.render(CHAT)) == 1
