import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import make_options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(kind in ("sh", "python") for kind, _ in blocks(page))],
    ids=lambda page: page.name,
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path):
    """A YAML block that starts with a comment naming its file is saved under that name."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shells = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}
    for kind, text in blocks(page):
        if kind == "yaml" and (name := re.match(r"# (\S+\.yaml)\n", text)):
            (tmp_path / name[1]).write_text(text)
        elif kind in shells:
            line = [*shells[kind], text]
            subprocess.run(line, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)


def test_the_option_reference_is_what_the_code_declares():
    assert make_options.PAGE.read_text() == make_options.page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
