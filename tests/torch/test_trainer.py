import pytest
from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

from tests.training import SMALL, arguments, losses, records, small, stored, tokenizer_of
from tokenloom import UsageError
from tokenloom.torch import Collator, TokenDataset, TokenStream

IN_ORDER = {"train_sampling_strategy": "sequential"}


def train(folder, dataset, collate, **settings):
    args = arguments(TrainingArguments, folder, **IN_ORDER | settings)
    return losses(Trainer(small(), args, collate, dataset))


def by_hand(record):
    tokenizer = tokenizer_of(SMALL)
    prompt = tokenizer(record["prompt"]).input_ids
    answer = tokenizer(record["completion"] + tokenizer.eos_token).input_ids
    return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


def test_the_losses_equal_those_of_rows_tokenized_by_hand(made, tmp_path):
    folder, theirs = made("sft"), DataCollatorForSeq2Seq(tokenizer_of(SMALL))
    expected = pytest.approx(train(tmp_path, list(map(by_hand, records("sft"))), theirs), rel=1e-5)
    ours = Collator.from_output(folder)

    assert train(tmp_path, TokenDataset(folder), ours) == expected
    assert train(tmp_path, TokenDataset(folder), theirs) == expected
    assert train(tmp_path, TokenDataset(folder).to_datasets(), ours) == expected
    assert train(tmp_path, TokenStream(folder, shuffle=False), ours) == expected


def test_a_packed_row_has_the_loss_of_its_examples_in_a_batch(made, tmp_path):
    folder, once = made("sft", pack=True), {"max_steps": 1, "per_device_train_batch_size": 1}
    ids, examples = stored(folder)[0]["input_ids"], []
    known = {tuple(row["input_ids"]): row for row in map(by_hand, records("sft"))}
    for length in stored(folder)[0]["seq_lengths"]:
        examples.append(known[tuple(ids[:length])])
        ids = ids[length:]
    together = once | {"per_device_train_batch_size": len(examples)}
    expected = train(tmp_path, examples, DataCollatorForSeq2Seq(tokenizer_of(SMALL)), **together)
    collate, stream = Collator.from_output(folder), TokenStream(folder, shuffle=False)
    whole = {"accelerator_config": {"dispatch_batches": False}}

    assert train(tmp_path, TokenDataset(folder), collate, **once) == pytest.approx(expected, 1e-5)
    assert train(tmp_path, stream, collate, **once, **whole) == pytest.approx(expected, 1e-5)


def test_a_trainer_that_would_spoil_the_boundaries_is_stopped(made, tmp_path):
    folder = made("sft", pack=True)
    with pytest.raises(UsageError, match="remove_unused_columns=False"):
        train(tmp_path, TokenDataset(folder).to_datasets(), Collator.from_output(folder))
    with pytest.raises(UsageError, match="dispatch_batches"):
        train(tmp_path, TokenStream(folder), Collator.from_output(folder))
