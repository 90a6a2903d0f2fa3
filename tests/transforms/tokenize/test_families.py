"""In each family of tokenizer, the fast encoder gives the reference's rows for every real file.

Set TOKENLOOM_TEST_EVERY_ROW to compare all of each file, in about two minutes, and not its start.
"""

import os
from dataclasses import replace

import pytest
from msgspec import structs

from tests.lookalikes import save, sentencepiece
from tests.models import BERT, GPT2, T5
from tests.templates import source
from tests.transforms.tokenize.running import rules_of, staged
from tokenloom.transforms import readers
from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.normalize import detect_task, normalize
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

RECORDS = 10**6 if os.environ.get("TOKENLOOM_TEST_EVERY_ROW") else 25


@pytest.fixture(scope="module")
def files(data):
    found = []
    for path in sorted(set(data.iterdir()) - set(data.glob("*.md"))):
        raw = readers.head(Storage().stat(str(path)), Storage(), readers.Limits(), RECORDS)
        columns = {Role.LABEL: "category"} if path.suffix == ".csv" else {}
        task = detect_task(raw, columns, Task.AUTO, path.name)
        found.append((path.name, task, normalize(raw, columns, task)))
    return found


@pytest.mark.parametrize(
    ("name", "encoder"),
    [(GPT2, "fastokens"), (None, "gigatoken"), (BERT, "word-cache"), (T5, "word-cache")],
)
def test_every_file_gives_the_references_rows(files, name, encoder, tmp_path):
    name = name or save(tmp_path / "model", sentencepiece("first"))
    # This template shows tools and reasoning, so that no file is left out.
    loaded = structs.replace(staged(name), chat_templates={"default": source("qwen3")})
    # BERT names no EOS, so its [SEP] stands in.
    loaded = structs.replace(loaded, eos_id=102) if name == BERT else loaded
    for file, task, records in files:
        labels = tuple({it.label for it in records.values} if task is Task.CLASSIFY else ())
        fast, reference = (
            RecordTokenizer(loaded, rules_of(task, encoder=it, labels=labels), Storage()).tokenize(
                records
            )
            for it in ("auto", "reference")
        )
        assert (fast.encoder, fast.redone) == (encoder, False), file
        assert len(fast.rows) > 0.8 * len(records.values), file
        assert replace(fast, encoder="reference") == reference, file
