"""A fast encoder that is wrong on purpose must never reach the output."""

import sys

import numpy as np
import pytest

from tests.models import BERT, GPT2
from tests.reference import Reference
from tests.transforms.tokenize.running import records_of, rules_of, staged, tokenize
from tokenloom.transforms.encoders import loading
from tokenloom.transforms.encoders.loading import load_encoders
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import Qualification, qualification, qualify

pytest.importorskip("fastokens")

PLUM, PEAR = 22802, 25286
FRUITS = [{"prompt": f"Fruit {number}:", "completion": " plum"} for number in range(50)]


class PanicException(BaseException):
    """As Rust libraries raise it."""


@pytest.fixture(autouse=True)
def no_verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr(qualification, "cache_folder", lambda topic: tmp_path)


@pytest.fixture
def sabotage(monkeypatch):
    """Passes the ids that fastokens gives for GPT-2 through a function."""
    fast = load_encoders(staged(GPT2), Storage()).fast
    library = fast._tokenizer

    def sabotage(change):
        class Wrong:
            def encode_batch_flat(self, texts):
                ids, offsets = library.encode_batch_flat(texts)
                return change(np.frombuffer(ids, np.int32)).astype(np.int32).tobytes(), offsets

        monkeypatch.setattr(fast, "_tokenizer", Wrong())

    return sabotage


def swapping(old, new):
    return lambda ids: np.where(ids == old, new, ids)


def panic(ids):
    raise PanicException("index out of bounds")


def verdict(name, task="sft", **options):
    records = records_of(FRUITS if task == "sft" else [{"text": "A plum", "label": 1}], task)
    return qualify(staged(name), rules_of(task, **options), Storage(), records)


@pytest.mark.parametrize("name", [GPT2, BERT])
def test_a_fast_encoder_qualifies_and_the_verdict_is_remembered(name, monkeypatch):
    assert verdict(name, "classify") == Qualification("auto", None)
    monkeypatch.setattr(qualification, "load_encoders", None)
    assert verdict(name, "classify").encoder == "auto"


def test_the_note_says_why_the_reference_is_used_unless_it_was_asked_for(monkeypatch):
    assert verdict(GPT2, encoder="reference") == Qualification("reference", None)
    monkeypatch.setitem(sys.modules, "fastokens", None)
    monkeypatch.setattr(loading, "_LOADED", {})
    assert "because fastokens is not installed" in verdict(GPT2).note


@pytest.mark.parametrize(
    ("change", "place"),
    [(swapping(197, 198), "probe texts"), (panic, "probe texts"), (swapping(PLUM, PEAR), "sample")],
)
def test_qualification_catches_a_wrong_encoder(sabotage, change, place):
    sabotage(change)
    found = verdict(GPT2)
    assert found.encoder == "reference"
    assert place in found.note


@pytest.mark.parametrize("change", [swapping(PLUM, PEAR), swapping(PLUM, 2**30), panic])
def test_the_audit_catches_it_and_the_unit_is_redone(sabotage, change):
    sabotage(change)
    result = tokenize(GPT2, "sft", FRUITS)
    assert (result.redone, result.encoder) == (True, "reference")
    assert result.rows.to_pylist() == Reference(GPT2, "sft").table(FRUITS)


def test_the_audit_reads_long_documents_too(sabotage):
    documents = [{"text": "A plum is a fruit. " * 3000}]
    assert not tokenize(GPT2, "text", documents).redone
    sabotage(swapping(PLUM, PEAR))
    assert tokenize(GPT2, "text", documents).redone


@pytest.mark.parametrize("position", [0, 1500, 2999])
def test_a_token_of_the_wrong_length_is_caught_in_any_row(sabotage, position):
    records = [{"prompt": "Fruit:", "completion": " pear"}] * 3000
    records[position] = FRUITS[0]
    sabotage(swapping(PLUM, 13))
    assert tokenize(GPT2, "sft", records).redone
