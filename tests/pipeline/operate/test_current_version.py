"""`datasets.load_dataset` opens the folder of versions as its current version."""

import datasets
import pytest

import tokenloom
from tests.models import GPT2
from tests.pipeline.running import expected_rows, sums, write_jsonl


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_after_refresh_rollback_and_purge(cli, tmp_path, gpt2, format):
    out, test = tmp_path / "out", write_jsonl(tmp_path / "test.jsonl", sums(2, start=90))

    def refresh(count):
        options = {"tokenizer": GPT2, "encoder": "reference", "format": format}
        source = write_jsonl(tmp_path / "in.jsonl", sums(count))
        return tokenloom.refresh(inputs=source, splits={"test": test}, output=out, **options)

    def assert_opens_with(count):
        opened = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
        assert opened["train"].to_list() == expected_rows(gpt2, sums(count))
        assert opened["test"].to_list() == expected_rows(gpt2, sums(2, start=90))

    refresh(3)
    (out / "README.md").write_text("The team's own notes.")
    refresh(5)
    assert_opens_with(5)
    cli("rollback", out)
    assert_opens_with(3)
    # As release 0.2 left the folder.
    (out / ".huggingface.yaml").unlink()
    assert not refresh(3).changed
    assert_opens_with(3)
    (out / ".huggingface.yaml").unlink()
    assert cli("purge", out, "--json")[1]["foreign_files"] == ["README.md"]
    assert_opens_with(3)
    assert (out / "README.md").read_text() == "The team's own notes."
