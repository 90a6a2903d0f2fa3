"""Work under --map is keyed by what the function returns, whatever that depends on."""

import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import expected_rows, rows_by_manifest, sums, write_jsonl

FILES = {
    "mine/__init__.py": "WORD = 'package'",
    "late.py": "WORD = 'late'",
    "words.txt": "data",
    "map/fix.py": """
import enum, functools, pathlib
import mine, pandas, pyarrow

class Kind(enum.Enum):
    ONLY = "enum"

@functools.lru_cache
def helper():
    return "cached"

DATA = (pathlib.Path(mine.__file__).parents[1] / "words.txt").read_text()

def fix(record):
    import late

    words = pyarrow.table({"w": [Kind.ONLY.value, helper(), late.WORD, mine.WORD, DATA]})
    word = pandas.Series(words.to_pandas()["w"])[record["n"]]
    return {"prompt": "Say:", "completion": f" {word}"}
""",
}
WORDS = ["enum", "cached", "late", "package", "data"]


def test_every_edit_reaches_the_rows_on_real_workers_that_import_pandas(
    tmp_path, monkeypatch, gpt2
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    # A file for each word, so that each edit alone has to make its unit be redone.
    inputs = [write_jsonl(tmp_path / f"in/{n}.jsonl", [{"n": n}]) for n in range(len(WORDS))]
    options = {"tokenizer": GPT2, "encoder": "reference", "workers": 2, "output": tmp_path / "out"}
    for suffix in "", " again":
        for name, text in FILES.items():
            for word in WORDS:
                text = text.replace(f'"{word}"', f'"{word}{suffix}"')
                text = text.replace(f"'{word}'", f"'{word}{suffix}'")
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text + suffix * (text == "data"))
        result = tokenloom.run(inputs, map=f"{tmp_path}/map/fix.py:fix", **options)
        records = [{"prompt": "Say:", "completion": f" {word}{suffix}"} for word in WORDS]
        assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, records)
        assert result.units_reused == 0


@pytest.mark.parametrize("option", ["map", "where", "exclude"])
def test_a_refresh_publishes_only_when_the_results_change(tmp_path, gpt2, option):
    records, banned = sums(100), tmp_path / "banned.txt"
    source = write_jsonl(tmp_path / "in.jsonl", records)
    function = {
        "map": lambda it: None if it["prompt"] == banned.read_text() else it,
        "where": lambda it: it["prompt"] != banned.read_text(),
        "exclude": lambda it: it["prompt"] == banned.read_text(),
    }[option]

    def refresh(prompt):
        banned.write_text(prompt)
        options = {"tokenizer": GPT2, "encoder": "reference", "unit_size": 1500, option: function}
        return tokenloom.refresh(inputs=source, output=tmp_path / "out", **options)

    refresh("nobody")
    same = refresh("nobody else")
    assert (same.changed, same.units_reused) == (False, same.units)
    edited = refresh("0 + 0 =")
    assert (edited.changed, edited.units_reused) == (True, edited.units - 1)
    assert rows_by_manifest(tmp_path / "out") == expected_rows(gpt2, records[1:])


def test_a_function_that_gives_other_results_each_time_cannot_mislabel_carried_fields(tmp_path):
    def with_id(record):
        import uuid

        return record | {"id": uuid.uuid4().hex}

    with pytest.raises(tokenloom.TokenloomError, match="must always give the same result"):
        tokenloom.run(sums(2), tokenizer=GPT2, output=tmp_path, map=with_id, carry=["id"])
