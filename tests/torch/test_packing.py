import pytest
import torch

from tests.training import plain, small, stored
from tokenloom import UsageError
from tokenloom.torch import Collator, TokenDataset

X = -100
ROWS = [
    {"input_ids": [5, 6, 7, 8, 2], "labels": [5, 6, 7, 8, 2], "seq_lengths": [3, 2]},
    {"input_ids": [4, 2], "labels": [X, 2], "seq_lengths": [2]},
]


def test_padding_is_one_more_example_and_no_first_token_is_trained():
    assert plain(Collator("sft", 0)(ROWS)) == {
        "input_ids": [[5, 6, 7, 8, 2], [4, 2, 0, 0, 0]],
        "labels": [[X, 6, 7, X, 2], [X, 2, X, X, X]],
        "position_ids": [[0, 1, 2, 0, 1], [0, 1, 0, 1, 2]],
        "seq_idx": [[0, 0, 0, 1, 1], [2, 2, 3, 3, 3]],
        "cu_seq_lens_q": [0, 3, 5, 7, 10],
        "cu_seq_lens_k": [0, 3, 5, 7, 10],
        "max_length_q": 3,
        "max_length_k": 3,
        "use_cache": False,
    }


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    ("family", "side", "options"),
    [("gpt2", "right", {}), ("llama", "left", {}), ("llama", "right", {"pad_to_max_length": True})],
)
@torch.no_grad()
def test_each_packed_example_has_the_logits_that_it_has_alone(
    made, attention, family, side, options
):
    folder = made("sft", pack=True, **options)
    model = small(family, attention=attention, use_cache=True)
    rows = [TokenDataset(folder)[index] for index in (0, -1)]
    collate = Collator.from_output(folder, padding_side=side, pad_to_multiple_of=7)
    batch = collate(rows)
    logits = model(**batch).logits

    collate.check_packing(model)
    examples = [row["input_ids"] for row in stored(made("sft"))]
    assert len(rows[0]["seq_lengths"]) > 1
    for number, row in enumerate(rows):
        start = logits.shape[1] - row["seq_lengths"].sum() if side == "left" else 0
        for length in row["seq_lengths"]:
            ids = batch["input_ids"][number, start : start + length]
            found = logits[number, start : start + length, :500]
            torch.testing.assert_close(
                found, model(ids[None]).logits[0, :, :500], atol=1e-3, rtol=0
            )
            assert ids.tolist() in examples
            assert batch["labels"][number, start] == X
            start += length


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_ignores_the_boundaries_is_found_out(dtype):
    collate, leaking = Collator("sft", 0), small("bloom", vocab_size=32).to(dtype).train()
    collate.check_packing(small(vocab_size=32).to(dtype))
    with pytest.raises(UsageError, match="BloomForCausalLM, packed examples see each other"):
        collate.check_packing(leaking)
    assert leaking.training


def test_packed_rows_that_lost_their_boundaries_are_refused(made):
    folder = made("sft", pack=True)
    [row, *_] = stored(folder)
    del row["seq_lengths"]
    with pytest.raises(UsageError, match=r"seq_lengths.*remove_unused_columns=False"):
        Collator.from_output(folder)([row])


@pytest.mark.parametrize("options", [{}, {"pad_to_max_length": True}])
@torch.no_grad()
def test_a_flattened_batch_is_one_row_without_padding_and_has_the_same_loss(made, options):
    folder, model = made("sft", pack=True, **options), small()
    rows = [TokenDataset(folder)[index] for index in (-1, 0)]
    collate = Collator.from_output(folder, flatten=True)
    flat, lengths = collate(rows), torch.cat([row["seq_lengths"] for row in rows])

    collate.check_packing(model)
    assert flat["input_ids"].shape == (1, lengths.sum())
    assert flat["cu_seq_lens_q"].tolist() == [0, *lengths.cumsum(0).tolist()]
    expected = model(**Collator.from_output(folder)(rows)).loss.item()
    assert model(**flat).loss.item() == pytest.approx(expected, rel=1e-5)


def test_linear_attention_needs_a_flat_batch_and_kernels_that_read_its_boundaries():
    sizes = {"vocab_size": 32, "intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 16}
    heads = {f"linear_num_{kind}_heads": 2 for kind in ("key", "value")}
    model = small(
        "qwen3_5_text", layer_types=["linear_attention", "full_attention"], **sizes | heads
    )
    with pytest.raises(UsageError, match="flatten=True"):
        Collator("sft", 0).check_packing(model)
    with pytest.raises(ValueError, match="causal_conv1d"):
        Collator("sft", 0, flatten=True).check_packing(model)
