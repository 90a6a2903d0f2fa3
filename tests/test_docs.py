"""Runs the manual. docs/contributing.md says how a page is written for that."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import make_options
from tokenloom.pipeline.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's language and text, and the output that the page shows right below it, or ''."""
    return BLOCK.findall(page.read_text())


def shows(shown, printed):
    """Whether this is all that was printed. `...` is any part of a line, or alone any lines."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in shown.splitlines()
    )
    return bool(re.fullmatch(pattern, "".join(f"{it.rstrip()}\n" for it in printed.splitlines())))


def run_command(command, in_shell):
    """The exit status. A plain tokenloom command runs in this process, which saves seconds."""
    if command.startswith("tokenloom ") and "$" not in command and not in_shell:
        return main(shlex.split(command, comments=True)[1:])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(["bash", "-euc", command], env=os.environ | {"PATH": path}).returncode


@pytest.fixture
def faults_of(tmp_path, monkeypatch, capfd):
    """Runs a page's blocks in order, and lists those that do not do what the page shows."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def faults_of(page):
        faults = []
        for language, text, shown in blocks(page):
            statuses = [0]
            if language == "yaml" and (name := re.match(r"# (\S+\.yaml)\n", text)):
                Path(name[1]).write_text(text)
                continue
            if language == "python":
                exec(text, {"__name__": "__main__"})
            elif language == "sh":
                for command in text.replace("\\\n", "").splitlines():
                    capfd.readouterr()
                    statuses.append(run_command(command, in_shell=page == README))
            else:
                continue
            out, err = capfd.readouterr()
            fails = "\ntokenloom: " in f"\n{shown}"
            ends_as_shown = not any(statuses[:-1]) and bool(statuses[-1]) == fails
            if not ends_as_shown or (shown and not shows(shown, err if fails else out)):
                faults.append(f"{text}ended with {statuses[1:]}, and printed:\n{out}{err}")
        return faults

    return faults_of


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block[0] in ("sh", "python") for block in blocks(page))],
    ids=lambda page: page.name,
)
def test_the_commands_of_a_page_print_what_it_shows(page, faults_of):
    if faults := faults_of(page):
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize(
    ("language", "code", "shown", "is_right"),
    [
        ("sh", "seq 11 14", "11\n12\n13\n14", True),
        ("sh", "seq 11 14", "1...\n...\n14", True),
        ("sh", "seq 11 14", "11\n12\n31\n14", False),
        ("sh", "seq 11 14", "11\n12", False),
        ("sh", "seq 11 14", "11...14", False),
        ("sh", "seq 11 14", "...\n13\n12\n...", False),
        ("sh", "false\necho 1", "1", False),
        ("sh", "tokenloom stats nowhere", "tokenloom: ...", True),
        ("sh", "tokenloom stats nowhere", "tokenloom: Another error.", False),
        ("sh", "tokenloom stats nowhere", "...", False),
        ("sh", "echo 'tokenloom: No.' >&2", "tokenloom: No.", False),
        ("python", "print(6 * 7)", "42", True),
        ("python", "print(6 * 7)", "43", False),
    ],
)
def test_a_page_that_shows_other_output_fails(language, code, shown, is_right, faults_of, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{language}\n{code}\n```\n\n```text\n{shown}\n```\n")
    assert (not faults_of(page)) == is_right


def test_the_option_reference_is_what_the_code_declares():
    assert make_options.PAGE.read_text() == make_options.page()


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s#]*)#?([^)\s]*)\)", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in links(page):
        file = page.parent / name if name else page
        assert file.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_the_readme_lists_every_page():
    assert set(PAGES) - {ROOT / name for name, _ in links(README)} == {README}
