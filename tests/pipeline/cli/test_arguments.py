import subprocess
import sys

import pytest

from tests.pipeline.running import ROOT
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.cli.arguments import build_parsers
from tokenloom.pipeline.options.loading import load_recipe


@pytest.mark.parametrize(("wanted", "has_options"), [(["--help"], False), (["preview"], True)])
def test_the_options_are_loaded_only_for_a_command_and_nothing_heavy_ever(wanted, has_options):
    program = (
        "import sys; from tokenloom.pipeline.cli.arguments import build_parsers; "
        f"build_parsers({wanted}); print(*sys.modules)"
    )
    line = [sys.executable, "-c", program]
    loaded = set(subprocess.check_output(line, cwd=ROOT, text=True).split())
    assert ("tokenloom.pipeline.options.recipe" in loaded) == has_options
    assert not loaded & {"msgspec", "numpy", "pyarrow", "rich", "jinja2", "yaml", "apache_beam"}


def test_preview_takes_every_flag_of_run():
    _, commands = build_parsers()
    run, preview = (set(commands[name]._option_string_actions) for name in ("run", "preview"))
    assert run < preview


@pytest.mark.parametrize("column", [["input="], {"input": None}, {"input": ""}])
def test_a_flag_switches_off_a_role_that_the_recipe_names(tmp_path, column):
    (tmp_path / "r.yaml").write_text("column: {input: notes, label: null}")
    recipe = load_recipe(str(tmp_path / "r.yaml"), {"column": column})
    assert recipe.column == {"input": "", "label": ""}


def test_a_flag_of_another_command_says_so(capsys):
    assert main(["run", "a.jsonl", "--keep", "2"]) == 2
    assert "--keep is an option of another command. For refresh" in capsys.readouterr().err
