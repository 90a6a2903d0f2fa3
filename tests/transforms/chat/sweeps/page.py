"""The sweeps' tables in results.md.

python -m tests.transforms.chat.sweeps.page    rewrites them
"""

import re
from pathlib import Path

PAGE = Path(__file__).with_name("results.md")


def section(name):
    return re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.S)


def shown(name):
    return section(name).search(PAGE.read_text(encoding="utf-8"))[0]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


if __name__ == "__main__":
    from tests.transforms.chat.sweeps import kept_history, kinds, outside_templates, trl_templates

    sweeps = {"trl": trl_templates, "outside": outside_templates, "kinds": kinds}
    for name, sweep in (sweeps | {"kept": kept_history}).items():
        page = PAGE.read_text(encoding="utf-8")
        page = page.replace(
            section(name).search(page)[0] + f"<!-- /{name}", f"{sweep.report()}<!-- /{name}"
        )
        PAGE.write_text(page, encoding="utf-8")
