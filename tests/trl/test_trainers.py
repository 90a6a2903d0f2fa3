import math

import pytest
import trl
from datasets import Dataset, load_dataset, load_from_disk

from tests.models import SMOL
from tests.training import SMALL, arguments, losses, records, small, stored, tokenizer_of
from tokenloom import TokenloomError, UsageError
from tokenloom.torch import TokenDataset
from tokenloom.trl import DPOTrainer, KTOTrainer
from tokenloom.trl._version_check import require_trl


def build(kind, folder, dataset, tokenizer=SMALL, collate=None, **settings):
    config = trl.DPOConfig if issubclass(kind, trl.DPOTrainer) else trl.KTOConfig
    args = arguments(config, folder, **{"pad_to_multiple_of": None} | settings)
    # Against a copy of itself, a model's first loss is the same constant on any rows.
    return kind(small(), small(seed=1), args, collate, dataset, None, tokenizer_of(tokenizer))


def own_losses(kind, folder, name, **settings):
    found = losses(build(kind, folder, Dataset.from_list(records(name)), **settings))
    assert min(abs(found[0] - constant) for constant in (math.log(2), 0.5)) > 1e-3
    return pytest.approx(found, rel=1e-4)


def test_dpo_has_the_losses_of_its_own_preparation(made, tmp_path):
    expected = own_losses(trl.DPOTrainer, tmp_path, "preference")
    folder = str(made("preference", profile="trl"))
    for rows in (
        TokenDataset(made("preference")),
        TokenDataset(made("preference", pad_to_max_length=True)),
        load_dataset(folder, split="train", cache_dir=tmp_path),
        load_dataset(folder, split="train", cache_dir=tmp_path, streaming=True),
    ):
        assert losses(build(DPOTrainer, tmp_path, rows)) == expected


def test_kto_has_the_losses_and_the_mismatched_rows_of_its_own_preparation(made, tmp_path):
    theirs = build(trl.KTOTrainer, tmp_path, Dataset.from_list(records("kto"))).train_dataset
    expected = own_losses(trl.KTOTrainer, tmp_path, "kto")
    factory = made("kto", profile="llama-factory", format="arrow")
    for rows in (TokenDataset(made("kto")), load_from_disk(factory, keep_in_memory=True)["train"]):
        trainer = build(KTOTrainer, tmp_path, rows)
        for name in ("prompt_ids", "completion_ids", "KL_completion_ids", "label"):
            assert trainer.train_dataset[name][:] == theirs[name][:]
        assert losses(trainer) == expected


@pytest.mark.parametrize(
    ("kind", "own", "name"),
    [(DPOTrainer, trl.DPOTrainer, "preference"), (KTOTrainer, trl.KTOTrainer, "kto")],
)
def test_evaluating_with_a_precomputed_reference_gives_trl_s_loss(made, tmp_path, kind, own, name):
    settings = {"precompute_ref_log_probs": True, "per_device_eval_batch_size": 4}
    # TRL keeps the reference's numbers beside a dataset's file.
    Dataset.from_list(records(name)).save_to_disk(tmp_path / "raw")
    raw, rows = load_from_disk(tmp_path / "raw"), TokenDataset(made(name), cache_dir=tmp_path)
    expected = build(own, tmp_path, raw, **settings).evaluate(raw)["eval_loss"]
    found = build(kind, tmp_path, rows, **settings).evaluate(rows)["eval_loss"]
    assert found == pytest.approx(expected, rel=1e-4)


def test_dpo_trains_exactly_our_labels_and_cuts_nothing(made, tmp_path):
    settings = {"max_length": 4, "train_sampling_strategy": "sequential"}
    trainer = build(DPOTrainer, tmp_path, TokenDataset(made("chat_pair")), SMOL, **settings)
    batch = next(iter(trainer.get_train_dataloader()))
    labels = batch["input_ids"].masked_fill(batch["completion_mask"] == 0, -100)

    rows = stored(made("chat_pair"))
    expected = [row[f"{side}_labels"] for side in ("chosen", "rejected") for row in rows]
    masks = batch["attention_mask"]
    assert [row[mask == 1].tolist() for row, mask in zip(labels, masks, strict=True)] == expected
    assert "Any" not in tokenizer_of(SMOL).decode(labels[0][labels[0] != -100])


def test_kto_cuts_no_row_and_keeps_mismatched_rows_within_their_length(made, tmp_path):
    rows = TokenDataset(made("kto"))
    trainer = build(KTOTrainer, tmp_path, rows, max_length=4, per_device_train_batch_size=7)
    batch = next(iter(trainer.get_train_dataloader()))
    lengths = batch["attention_mask"].sum(1)
    assert sorted(lengths.tolist()) == sorted(len(row["input_ids"]) for row in rows)
    assert (batch["KL_attention_mask"].sum(1) <= lengths).all()
    assert batch["KL_completion_mask"].any(1).all()


def test_other_rows_are_refused(made, tmp_path):
    with pytest.raises(UsageError, match=r"--task preference.*columns prompt, chosen, rejected"):
        build(DPOTrainer, tmp_path, Dataset.from_list(records("preference")))
    with pytest.raises(UsageError, match="--task kto"):
        build(KTOTrainer, tmp_path, TokenDataset(made("sft")))
    with pytest.raises(UsageError, match="not a list"):
        build(KTOTrainer, tmp_path, stored(made("kto")))


def test_a_trl_that_does_not_fit_is_refused_and_an_untested_one_is_noted(monkeypatch):
    monkeypatch.setattr(trl, "__version__", "1.200.0")
    with pytest.warns(UserWarning, match="TRL 1.200.0 is untested"):
        require_trl()
    monkeypatch.setattr(trl.KTOTrainer, "_prepare_dataset", lambda self, dataset: dataset)
    with pytest.raises(TokenloomError, match=r"1.200.0 does not fit.*KTOTrainer.*trl==1\.20\."):
        require_trl()


def test_a_collator_with_other_masks_is_refused(made, tmp_path):
    trainer = build(DPOTrainer, tmp_path, TokenDataset(made("preference")), collate=lambda _: {})
    with pytest.raises(TokenloomError, match="completion_mask"):
        trainer.train()
