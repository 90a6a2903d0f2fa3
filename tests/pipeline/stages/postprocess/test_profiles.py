from collections import Counter
from itertools import pairwise

import datasets
import pytest

from tests.models import GPT2
from tests.pipeline.running import expected_rows, sums, write_jsonl
from tests.pipeline.stages.postprocess.outputs import rows
from tokenloom.pipeline.cli import main

EOS = 50256
# Of 3 to 32 tokens.
SONGS = [{"prompt": " Sing", "completion": " la" * n, "id": n} for n in range(1, 31)]


def test_a_profile_shapes_the_rows_last(run, tmp_path):
    pair = {"prompt": "Count:", "chosen": " one two", "rejected": " three"}
    [row] = rows(run(write_jsonl(tmp_path / "a.jsonl", [pair]), profile="trl", provenance=True))
    assert (row["rejected_ids"], row["prompt_length"]) == ([12332, 25, 1115, EOS], 2)
    assert row["line"] == 1


def test_a_loss_mask_is_one_where_a_label_is_trained(run, tmp_path, gpt2):
    result = run(write_jsonl(tmp_path / "a.jsonl", sums(5)), profile="loss-mask")
    assert rows(result) == [
        {"input_ids": row["input_ids"], "loss_mask": [int(it != -100) for it in row["labels"]]}
        for row in expected_rows(gpt2, sums(5))
    ]
    assert main(["verify", result.output]) == 0


def test_megatron_s_sequences_are_padded_to_a_multiple_and_packing_counts_it(run, tmp_path, gpt2):
    expected = {}
    for song, row in zip(SONGS, expected_rows(gpt2, SONGS), strict=True):
        ids, mask = row["input_ids"], [int(it != -100) for it in row["labels"][1:]] + [0]
        while (len(ids) - 1) % 8:
            ids, mask = [*ids, EOS], [*mask, 0]
        expected[song["id"]] = ids, mask

    options = {"pack": True, "profile": "megatron", "pad_to_multiple": 8, "max_length": 32}
    result = run(write_jsonl(tmp_path / "a.jsonl", SONGS), carry="id", **options)
    found = []
    for row in rows(result):
        bounds = [*row["seq_start_id"], len(row["input_ids"])]
        assert bounds[-1] <= 32 or bounds == [0, 33]
        for id, (start, end) in zip(row["id"], pairwise(bounds), strict=True):
            found.append((id, (row["input_ids"][start:end], row["loss_mask"][start:end])))
    assert sorted(found) == sorted(expected.items())
    # 15 examples take a row each, and 7 of 9 tokens join 7 of the 8 of 17.
    assert result.stats["rows_written"] == 23
    assert main(["verify", result.output]) == 0


@pytest.fixture
def for_llama_factory(run, tmp_path):
    options = {"pack": True, "pad_to_max_length": True, "max_length": 44, "format": "arrow"}
    return run(write_jsonl(tmp_path / "a.jsonl", SONGS), profile="llama-factory", **options).output


def test_llama_factory_s_boundaries_part_rows_of_a_multiple_of_8(for_llama_factory, gpt2):
    found = Counter()
    for row in datasets.load_from_disk(for_llama_factory)["train"]:
        *bounds, width = row["packing_params"]["sequence_boundaries"]
        assert width == len(row["input_ids"]) == len(row["position_ids"]) == 48
        assert bounds[-1] == 48 - row["packing_params"]["right_padding_length"] <= 44
        found.update(tuple(row["input_ids"][start:end]) for start, end in pairwise(bounds))
    assert found == Counter(tuple(row["input_ids"]) for row in expected_rows(gpt2, SONGS))
    assert main(["verify", for_llama_factory]) == 0


def test_llama_factory_s_collator_restarts_multimodal_positions_at_each_example(request):
    collators = pytest.importorskip("llamafactory.data.collator")
    import transformers
    from llamafactory.data.template import TEMPLATES

    config = transformers.Qwen2VLConfig(
        text_config={"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 1},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 64},
    )
    collate = collators.SFTDataCollatorWith4DAttentionMask(
        tokenizer=transformers.AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>"),
        model=transformers.Qwen2VLForConditionalGeneration(config),
        template=TEMPLATES["empty"],
        pad_to_multiple_of=8,
        neat_packing=True,
    )
    stored = datasets.load_from_disk(request.getfixturevalue("for_llama_factory"))["train"]
    batch = collate(stored.to_list())
    for numbers, positions in zip(stored["attention_mask"], batch["position_ids"][0], strict=True):
        expected = [numbers[:at].count(number) for at, number in enumerate(numbers) if number]
        assert positions[: len(expected)].tolist() == expected
