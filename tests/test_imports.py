"""Imports run one way, and the rules know nothing of the engine."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("transforms", ["tokenloom.transforms"]),
        ("pipeline", ["tokenloom.transforms", "tokenloom.pipeline"]),
    ],
)
def test_a_layer_imports_only_itself_and_those_below(folder, allowed):
    ours = [(file, name) for file, name in imports(folder) if within(name, "tokenloom")]
    assert [(file, name) for file, name in ours if not within(name, *allowed)] == []


def test_the_rules_import_no_engine_and_no_trainer():
    heavy = ("apache_beam", "tokenloom.transforms.beam", "transformers", "torch")
    rules = [(file, name) for file, name in imports("transforms") if file.parent.name != "beam"]
    found = {(file.name, name) for file, name in rules if within(name, *heavy)}
    # Only a vision model without a rule of its own has workers call its processor.
    assert found == {("real_processor.py", "transformers.AutoProcessor")}


@pytest.mark.parametrize("layer", ["transforms", "pipeline"])
def test_no_folder_imports_one_that_imports_it(layer):
    needs = {}
    for file, name in imports(layer):
        if within(name, f"tokenloom.{layer}"):
            folder = file.relative_to(ROOT / layer).parts[0].removesuffix(".py")
            needs.setdefault(folder, set()).update({name.split(".")[2]} - {folder})
    order = list(graphlib.TopologicalSorter(needs).static_order())
    low, high = {"transforms": ("core", "storage"), "pipeline": ("output", "plan")}[layer]
    assert order.index(low) < order.index(high)


def test_what_precedes_the_start_of_the_engine_imports_no_large_library():
    """The engine imports Beam while the driver imports the rest, so these would delay every run."""
    script = "import sys, tokenloom.pipeline.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tokenloom.pipeline.api" in loaded
    assert not {"numpy", "pyarrow", "jinja2", "tokenizers"}.intersection(loaded)
