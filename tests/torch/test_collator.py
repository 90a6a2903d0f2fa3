import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.training import SMALL_EOS, plain, records, small, stored, tiny
from tokenloom import UsageError
from tokenloom.torch import Collator, TokenDataset

X, PAD = -100, 9
SIDES = ["left", "right"]


def padded(values, filler, width, side):
    padding = [filler] * (width - len(values))
    return padding + values if side == "left" else values + padding


def sequence(ids, width=0, side="right", prefix=""):
    return {
        f"{prefix}input_ids": padded(ids, PAD, width, side),
        f"{prefix}attention_mask": padded([1] * len(ids), 0, width, side),
        f"{prefix}labels": padded([X, *ids[1:]], X, width, side),
    }


def alone(model, ids, **more):
    return model(input_ids=torch.as_tensor(ids)[None], **more)


@settings(max_examples=50)
@given(
    rows=st.lists(st.lists(st.integers(0, PAD), min_size=1, max_size=6), min_size=1, max_size=4),
    stored_width=st.sampled_from([0, 7]),
    side=st.sampled_from(SIDES),
    multiple=st.sampled_from([None, 1, 4]),
)
def test_pairs_are_padded_as_a_plain_loop_pads_them(rows, stored_width, side, multiple):
    def pair(ids, widths, side):
        prompt = sequence(ids[:2], widths[0], "left", "prompt_")
        del prompt["prompt_labels"]
        chosen = sequence(ids, widths[1], side, "chosen_")
        return prompt | chosen | sequence(ids[:3], widths[2], side, "rejected_")

    widths = [max(stored_width, *(len(ids[:end]) for ids in rows)) for end in (2, None, 3)]
    widths = [width + -width % (multiple or 1) for width in widths]
    expected = [pair(ids, widths, side) for ids in rows]

    collate = Collator("preference", PAD, padding_side=side, pad_to_multiple_of=multiple)
    batch = collate([pair(ids, [stored_width] * 3, "right") for ids in rows])

    for name in expected[0]:
        assert batch[name].dtype == torch.int64
        assert batch[name].tolist() == [row[name] for row in expected]


def test_eos_is_still_trained_after_padding_with_eos(made):
    rows = TokenDataset(made("sft"))
    batch = Collator.from_output(made("sft"))([rows[0], rows[1]])
    end = len(rows[0]["input_ids"])
    assert batch["input_ids"][0, end - 1 :].unique().tolist() == [SMALL_EOS]
    assert batch["labels"][0, end - 1 : end + 1].tolist() == [SMALL_EOS, X]
    assert batch["attention_mask"][0, end - 1 : end + 1].tolist() == [1, 0]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(
    ("kind", "family", "head"),
    [("text", "gpt2", "CausalLM"), ("kto", "llama", "CausalLM"), ("seq2seq", "t5", "Seq2SeqLM")],
)
@torch.no_grad()
def test_a_batch_has_the_loss_of_its_rows_alone(made, kind, family, head, side):
    model = (tiny if family == "t5" else small)(family, head)
    rows = list(TokenDataset(made(kind)))[:3]
    total = count = 0
    for row in rows:
        trained = (row["labels"][kind != "seq2seq" :] != X).sum()
        total += alone(model, row["input_ids"], labels=row["labels"][None]).loss * trained
        count += trained

    batch = Collator.from_output(made(kind), padding_side=side, pad_to_multiple_of=8)(rows)

    assert model(**batch).loss.item() == pytest.approx((total / count).item(), rel=1e-5)
    if kind == "kto":
        assert batch["label"].tolist() == [True, False, True]


@torch.no_grad()
def test_an_encoder_classifies_a_batch_as_it_does_each_row(made):
    model, rows = tiny("bert", "SequenceClassification"), list(TokenDataset(made("classify")))
    batch = Collator.from_output(made("classify"))(rows)
    each = [alone(model, r["input_ids"], token_type_ids=r["token_type_ids"][None]) for r in rows]
    torch.testing.assert_close(model(**batch).logits, torch.cat([one.logits for one in each]))
    assert batch["labels"].tolist() == [0, 1, 0, 1]
    with pytest.raises(UsageError, match="on the right"):
        Collator.from_output(made("classify"), padding_side="left")(rows)


@pytest.mark.parametrize(("side", "expected"), [("right", [1, 2]), ("left", [3, 3])])
@torch.no_grad()
def test_a_decoder_gets_the_last_real_token_even_if_that_is_the_pad_token(side, expected):
    rows = [{"input_ids": [5, PAD], "labels": 1}, {"input_ids": [5, 6, 7], "labels": 0}]
    model = tiny("gpt2", "SequenceClassification", pad_token_id=PAD)
    batch = Collator("classify", PAD, padding_side=side, pad_to_multiple_of=4)(rows)

    assert batch["last_token_index"].tolist() == expected
    states = model(**batch, output_hidden_states=True).hidden_states[-1]
    each = [alone(model.transformer, row["input_ids"]).last_hidden_state[0, -1] for row in rows]
    torch.testing.assert_close(states[[0, 1], batch["last_token_index"]], torch.stack(each))


def test_stored_padding_keeps_its_width_and_extra_columns_come_only_when_asked_for(made):
    folder = made("sft", validation_fraction=0.3, provenance=True, pad_to_max_length=True)
    rows, expected = list(TokenDataset(folder))[:2], stored(folder)[:2]
    names = ["input_ids", "attention_mask", "labels"]
    extras = [name for name in expected[0] if name not in names]

    assert extras
    assert list(Collator.from_output(folder)(rows)) == names
    batch = Collator.from_output(folder, keep=extras)(rows).to("cpu")
    assert plain(batch) == {name: [row[name] for row in expected] for name in expected[0]}


@pytest.mark.parametrize(
    "options",
    [{"task": "dpo"}, {"padding_side": "Left"}, {"pad_to_multiple_of": 0}, {"keep": "source"}],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Collator(**{"task": "sft", "pad_id": 0} | options)


@torch.no_grad()
def test_prompts_pad_on_the_left_and_generate_what_each_does_alone(made):
    rows, model = list(TokenDataset(made("prompt"))), tiny()
    batch = Collator.from_output(made("prompt"), keep=["prompt"])(rows)
    assert batch.pop("prompt") == [record["prompt"] for record in records("prompt")]
    assert not batch["attention_mask"].all()

    each = [model.generate(row["input_ids"][None], max_new_tokens=1)[0, -1] for row in rows]
    assert model.generate(**batch, max_new_tokens=1)[:, -1].tolist() == torch.stack(each).tolist()
