"""TRL's own trainers on our rows, beside the same trainers preparing the records themselves."""

import pytest
import trl
from datasets import Dataset, load_dataset

from tests.models import SMOL
from tests.training import SMALL, arguments, losses, records, small, stored, tokenizer_of
from tokenloom.torch import TokenDataset


def sft(folder, dataset, tokenizer=SMALL, **settings):
    args = arguments(trl.SFTConfig, folder, **{"pad_to_multiple_of": None} | settings)
    return trl.SFTTrainer(
        small(), args, train_dataset=dataset, processing_class=tokenizer_of(tokenizer)
    )


@pytest.mark.parametrize("kind", ["sft", "text"])
def test_sft_has_the_losses_of_its_own_preparation(made, kind, tmp_path):
    expected = losses(sft(tmp_path, Dataset.from_list(records(kind))))
    rows = load_dataset(str(made(kind)), split="train", cache_dir=tmp_path)
    assert losses(sft(tmp_path, rows, max_length=None)) == pytest.approx(expected, rel=1e-5)


def test_in_a_chat_sft_differs_only_in_training_the_newline_after_the_turn(made, tmp_path):
    theirs = sft(tmp_path, Dataset.from_list(records("chat")), SMOL).train_dataset
    for their, our in zip(theirs, stored(made("chat")), strict=True):
        assert their["input_ids"] == our["input_ids"]
        assert their["labels"][:-1] == our["labels"][:-1]
        assert (their["labels"][-1], our["labels"][-1]) == (198, -100)


def test_sft_has_the_same_loss_on_packed_rows_as_on_all_the_records(made, tmp_path):
    expected = losses(sft(tmp_path, Dataset.from_list(records("text"))))
    rows = TokenDataset(made("text", pack=True, max_length=32)).to_datasets()
    assert len(rows) == 2
    assert losses(sft(tmp_path, rows, max_length=None)) == pytest.approx(expected, rel=1e-4)


def test_the_reward_trainer_has_the_losses_of_its_own_preparation(made, tmp_path):
    def train(dataset):
        model = small(head="SequenceClassification", num_labels=1)
        args = arguments(trl.RewardConfig, tmp_path, max_length=None, pad_to_multiple_of=None)
        tokenizer = tokenizer_of(SMALL)
        return losses(
            trl.RewardTrainer(model, args, train_dataset=dataset, processing_class=tokenizer)
        )

    expected = pytest.approx(train(Dataset.from_list(records("preference"))), rel=1e-5)
    rows = load_dataset(str(made("preference", profile="trl")), split="train", cache_dir=tmp_path)
    assert train(rows) == expected
    with pytest.warns(FutureWarning, match="legacy"):
        assert train(TokenDataset(made("preference")).to_datasets()) == expected
