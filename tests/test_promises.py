"""What was released keeps working. The lists here may grow, and nothing may leave them."""

import inspect
import json
import shutil
from pathlib import Path

import pytest

import tokenloom
from tests.pipeline.running import rows_by_glob, write_jsonl
from tokenloom.pipeline.cli import main
from tokenloom.pipeline.cli.arguments import build_parsers
from tokenloom.pipeline.options.recipe import Gates, Recipe, Source, choices_of, keys_of
from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.rejects import Reason

FIXTURES = Path(__file__).parent / "fixtures"
# The vocabulary: </s> 1, say 2, one 3, two 4, three 5, ":" 6.
IDS = [[2, 3, 6, 3, 1], [2, 4, 5, 6, 4, 5, 1]]
LABELS = [[-100, -100, -100, 3, 1], [-100, -100, -100, -100, 4, 5, 1]]


def public_names():
    for module in (tokenloom, tokenloom.torch, tokenloom.trl):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            members = vars(thing) if inspect.isclass(thing) else {}
            functions = {"": thing} if inspect.isfunction(thing) else {}
            for member in members:
                if not member.startswith("_"):
                    yield f"{path}.{member}"
                if member == "__init__" or not member.startswith("_"):
                    functions[f".{member}"] = getattr(thing, member)
            for member, function in functions.items():
                if inspect.isroutine(function):
                    yield from (
                        f"{path}{member}({it})" for it in inspect.signature(function).parameters
                    )
    for command, parser in build_parsers()[1].items():
        yield from (f"tokenloom {command} {flag}" for flag in parser._option_string_actions)
    for kind in (Recipe, Source, Gates):
        for field in keys_of(kind).values():
            key = f"{kind.__name__.lower()} {field.name}"
            yield from (key, *(f"{key}={choice}" for choice in choices_of(field.type)))
    yield from (f"role {role}" for role in Role)
    yield from (f"reason {reason}" for reason in Reason)


def test_the_public_names_are_the_pinned_ones():
    assert sorted(public_names()) == (FIXTURES / "public-names.txt").read_text().splitlines()


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_an_output_of_format_version_1_opens(format, tmp_path, capsys):
    folder = str(shutil.copytree(FIXTURES / "format-1" / format, tmp_path / "out"))
    rows = tokenloom.torch.TokenDataset(folder, cache_dir=tmp_path / "cache")
    assert [rows[number]["input_ids"].tolist() for number in range(len(rows))] == IDS
    batch = tokenloom.torch.Collator.from_output(folder)([rows[0], rows[1]])
    assert batch["labels"].tolist() == [[*LABELS[0], -100, -100], LABELS[1]]

    assert main(["stats", folder, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rejected"] == {"empty_answer": 1}
    assert main(["verify", folder, "--tokenizer", f"{folder}/tokenizer"]) == 0
    assert main(["preview", folder]) == 0
    assert "three" in capsys.readouterr().out

    source = write_jsonl(tmp_path / "in.jsonl", [{"prompt": "say one:", "completion": " one"}])
    tokenloom.run(source, tokenizer=FIXTURES / "format-1" / format / "tokenizer", output=folder)
    assert [row["labels"] for row in rows_by_glob(Path(folder))] == LABELS[:1]


def test_a_folder_of_versions_of_release_0_2_opens_and_can_be_refreshed(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "release-0.2", tmp_path / "copy"))
    first, second = sorted(str(path) for path in Path("nightly").glob("2*"))

    def labels():
        rows = tokenloom.torch.TokenDataset("nightly", cache_dir=tmp_path / "cache")
        return [rows[number]["labels"].tolist() for number in range(len(rows))]

    def answer(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert labels() == LABELS
    assert answer("stats", "nightly")["rejected"] == {"duplicate": 1, "empty_answer": 1}
    assert answer("verify", "nightly")["problems"] == []
    assert len(answer("preview", "nightly")["rows"]) == 2
    (record,) = answer("trace", "nightly", "--row", "1")["records"]
    assert (Path(record["file"]).name, record["line"]) == ("b.jsonl", 2)
    assert "two three" in json.dumps(answer("diff", first, second))
    answer("rollback", "nightly")
    assert labels() == LABELS[:1]

    Path("a.jsonl").write_text("")
    assert tokenloom.refresh("recipe.yaml").changed
    assert labels() == LABELS


if __name__ == "__main__":
    pinned = FIXTURES / "public-names.txt"
    names = {*pinned.read_text().splitlines(), *public_names()}
    pinned.write_text("".join(f"{name}\n" for name in sorted(names)))
