"""The sweeps' tables in docs/tokens/templates.md.

python -m tests.transforms.chat.sweeps.page    rewrites them
"""

import re
from pathlib import Path

PAGE = Path(__file__).parents[4] / "docs" / "tokens" / "templates.md"


def section(name):
    return re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.S)


def shown(name):
    return section(name).search(PAGE.read_text(encoding="utf-8"))[0]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


if __name__ == "__main__":
    from tests.transforms.chat.sweeps import outside_templates, trl_templates

    page = PAGE.read_text(encoding="utf-8")
    page = section("trl").sub(lambda _: trl_templates.report(), page)
    page = section("outside").sub(lambda _: outside_templates.report(), page)
    PAGE.write_text(page, encoding="utf-8")
