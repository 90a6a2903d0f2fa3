"""An inlined template writes what Jinja writes, for the same number of steps, or else nothing."""

import random
from datetime import datetime

import pytest

from tests.templates import FOLDER
from tests.transforms.chat import test_limits, test_sandbox
from tests.transforms.chat.chats import CHAT, TOOLS, assistant, call, result, system, user
from tokenloom.transforms.chat.sandbox import Template, inlined, template
from tokenloom.transforms.chat.sandbox.limits import bounded
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rejects import Rejected

CHATS = [
    CHAT.messages,
    [system(" Be brief. "), user("Rain?" * 99), assistant("<think>\nHm.\n</think>\n\nNo.")],
    [
        user("Rain?"),
        assistant("", tool_calls=[call(city="Oslo", days=[1, 2.5], at={"hour": None})]),
        result('{"rain": true}'),
        assistant("Yes.", reasoning_content="It says so."),
        user("And there?"),
        assistant("I look.", tool_calls=[call(1, city="Ås"), call(2, city="Bø")]),
        *(result("No.", number) for number in (1, 2)),
    ],
]


@pytest.fixture
def budgets(monkeypatch):
    """Those of the renders so far."""
    seen = []

    def noted(data):
        seen.append(bounded(data))
        return seen[-1]

    for module in template, inlined:
        monkeypatch.setattr(module, "bounded", noted)
    return seen


def compare(source, budgets, chats=CHATS, may_decline=False):
    """Gives the number of renders that succeeded. A repeated list of tools comes from the cache."""
    jinja = Template(source, {"bos_token": "<s>", "eos_token": "</s>"}, datetime.min)
    fast, count = inlined.InlinedTemplate.of(source), 0
    for messages in chats:
        for tools, prompt in (TOOLS, False), (TOOLS, True), (TOOLS[1:], False), (None, True):
            given = {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
            text = fast and fast.render(jinja._globals | given, [messages, tools, jinja.variables])
            try:
                expected = jinja.render(messages, tools, prompt)
            except Rejected:
                assert text is None, source
                continue
            if text is not None or not may_decline:
                assert (text, budgets[-2].steps) == (expected, budgets[-1].steps), source
                count += 1
    return count


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.jinja"))[::4], ids=lambda path: path.stem)
def test_trls_templates(path, budgets):
    as_parts = [
        {**it, "content": [{"type": "text", "text": it["content"]}]} for it in CHAT.messages
    ]
    assert compare(path.read_text(encoding="utf-8"), budgets, [*CHATS, as_parts])


def cases_of(*tests):
    return [source for test in tests for source in test.pytestmark[0].args[1]]


@pytest.mark.parametrize(
    "source",
    cases_of(
        test_limits.test_an_endless_template_is_stopped,
        test_limits.test_a_template_that_builds_something_huge_is_stopped,
        test_sandbox.test_a_template_can_reach_no_internals_and_change_no_input,
    ),
)
def test_what_the_sandbox_stops_is_stopped_inline_too(source, budgets, monkeypatch):
    monkeypatch.setattr("tokenloom.transforms.chat.sandbox.limits.MOST_STEPS", 10_000)
    assert not compare(source, budgets, [CHAT.messages])


def random_template(chance):
    names = ["a", "b", "ns", "messages", "tools", "add_generation_prompt", "nothing"]
    keys = ["role", "content", "function", "name", "x", "items", "_x"]
    counters = [*inlined.loops.LOOP_ATTRIBUTES, "revindex"]
    endings = [
        *(f" is {test}" for test in inlined._TESTS),
        *("|trim", "|tojson", "|length", "|safe", "|string", "|list", "|select", "|items"),
        *(".strip()", ".split('a')", ".get('role')", ".items()", "[0]", "[1:]", " or b", " ~ a"),
    ]
    pick = chance.choice

    def value(depth=2):
        if not depth or chance.random() < 0.3:
            return pick([*names, "a", "ns.x", "' t '", "messages[0]"])
        inner = value(depth - 1)
        return pick(
            [
                *(f"({inner}{pick(endings)})" for _ in range(3)),
                f"({inner} or {{}}).{pick(keys)}",
                f"({inner} or {{}})['{pick(keys)}']",
                f"(loop.{pick(counters)} if loop is defined else 1)" if depth == 1 else inner,
                f"f({inner})",
            ]
        )

    def block(depth, in_loop):
        return "".join(statement(depth, in_loop) for _ in range(chance.randint(1, 3)))

    def statement(depth, in_loop):
        kind = chance.randrange(9 if depth else 5)
        if kind < 2:
            return f"{{{{ {f'loop.{pick(counters)}' if in_loop and kind else value()} }}}},"
        if kind < 4:
            return f"{{% set {pick(['a', 'b', 'ns.x', 'tools'])} = {value()} %}}"
        if kind == 4:
            return (
                f"{{% if {value()} %}}{{% {pick(['break', 'continue'])} %}}{{% endif %}}" * in_loop
            )
        if kind == 5:
            branches = block(depth - 1, in_loop), block(depth - 1, in_loop)
            return f"{{% if {value()} %}}{'{% else %}'.join(branches)}{{% endif %}}"
        if kind == 6:
            return f"{{% set b %}}{block(depth - 1, False)}{{% endset %}}"
        items = pick(["tools", "tools", "messages", value(), f"tools if {value()}"])
        return f"{{% for {pick('ab')} in {items} %}}{block(depth - 1, True)}{{% endfor %}}"

    macro = block(1, False).replace("f(", "(")
    return (
        f"{{% set ns = namespace(x=1) %}}{{% macro f(a) %}}{macro}{{% endmacro %}}{block(3, False)}"
    )


@pytest.mark.slow
def test_random_templates(budgets, rounds=300):
    chance, count = random.Random(0), 0
    for _ in range(rounds):
        source = random_template(chance)
        # These print their address.
        if "|select" in source or "|items" in source or ".items" in source or "'items'" in source:
            source = source.replace(" }},", " is string }},")
        try:
            count += compare(source, budgets, CHATS[:2], may_decline=True)
        except UsageError:
            continue
    assert count > 2 * rounds


def test_a_list_of_tools_is_written_once_however_the_chats_differ(monkeypatch):
    dumped = []
    monkeypatch.setattr(inlined, "to_json", lambda tool, _: dumped.append(tool) or "T")
    fast = inlined.InlinedTemplate.of(
        "{% for it in tools %}{{ it|tojson }}{% endfor %}{{ messages }}."
    )
    texts = [fast.render({"tools": [{"n": n}], "messages": n}, ()) for n in (1, 1.0, True, 1)]
    assert texts == ["T1.", "T1.0.", "TTrue.", "T1."]
    assert len(dumped) == 3


def test_a_template_goes_back_to_jinja_once_an_inlined_render_differs(monkeypatch):
    monkeypatch.setattr(inlined.InlinedTemplate, "render", lambda *_: "wrong")
    each = Template("{{ messages[0].content }}", {}, datetime.min)
    assert {each.render(CHAT.messages, None) for _ in range(600)} == {"Name a fruit."}
