import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenloom import UsageError
from tokenloom.transforms.core.choices import Profile, Task
from tokenloom.transforms.profiles import check_profile, from_profile, profile_of, to_profile
from tokenloom.transforms.profiles.profile import Padding
from tokenloom.transforms.writers import Format

X = -100
TRL, FACTORY, MEGATRON = Profile.TRL, Profile.LLAMA_FACTORY, Profile.MEGATRON
LOSS_MASK = Profile.LOSS_MASK


def table(rows):
    def column(name):
        values = [row[name] for row in rows]
        item = pa.int8() if name.endswith("mask") else pa.int32()
        return pa.array(values, pa.list_(item) if isinstance(values[0], list) else None)

    return pa.table({name: column(name) for name in rows[0]})


def sequence(prompt, answer, tail=(), prefix=""):
    ids = [*prompt, *answer, *tail]
    return {
        f"{prefix}input_ids": ids,
        f"{prefix}attention_mask": [1] * len(ids),
        f"{prefix}labels": [X] * len(prompt) + answer + [X] * len(tail),
    }


def pair(prompt, chosen, rejected, tail=()):
    return {
        "prompt_input_ids": prompt,
        "prompt_attention_mask": [1] * len(prompt),
        **sequence(prompt, chosen, tail, "chosen_"),
        **sequence(prompt, rejected, tail, "rejected_"),
    }


def pack(examples, width=0):
    fills = {"input_ids": 0, "attention_mask": 0, "labels": X}
    row = {name: [value for example in examples for value in example[name]] for name in fills}
    row = {name: row[name] + [fills[name]] * (width - len(row[name])) for name in fills}
    return row | {"seq_lengths": [len(example["input_ids"]) for example in examples]}


ids = st.lists(st.integers(0, 9), min_size=1, max_size=4)
tails = st.sampled_from([[], [3]])
sequences = st.builds(sequence, ids, ids, tails)
pairs = st.builds(pair, ids, ids, ids, tails)
judged = st.builds(lambda row, label: row | {"label": label}, sequences, st.booleans())
examples = st.lists(sequences, min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("profile", "task", "rows", "padding"),
    [
        (TRL, Task.PREFERENCE, pairs, Padding()),
        (TRL, Task.KTO, judged, Padding()),
        (FACTORY, Task.SFT, sequences, Padding()),
        (FACTORY, Task.SFT, st.builds(pack, examples, st.just(27)), Padding(length=27)),
        (FACTORY, Task.SFT, st.builds(pack, examples, st.just(32)), Padding(length=32)),
        (FACTORY, Task.PREFERENCE, pairs, Padding()),
        (FACTORY, Task.KTO, judged, Padding()),
        (MEGATRON, Task.SFT, st.builds(pack, examples), Padding()),
        (MEGATRON, Task.SFT, st.builds(pack, examples), Padding(id=3, multiple=4)),
        (LOSS_MASK, Task.KTO, judged, Padding()),
        (LOSS_MASK, Task.SFT, st.builds(pack, examples), Padding()),
        (LOSS_MASK, Task.SFT, st.builds(pack, examples, st.just(27)), Padding(length=27)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@settings(max_examples=15)
@given(data=st.data())
def test_a_profile_is_recognised_and_undone_from_any_slice(profile, task, rows, padding, data):
    drawn = data.draw(st.lists(rows, min_size=1, max_size=4))
    ours = table([row | {"source": "web"} for row in drawn])
    ours = pa.concat_tables([ours, ours]).slice(1)
    start = data.draw(st.integers(0, len(ours)))

    theirs = to_profile(ours, profile, task, padding)

    assert profile_of(ours.column_names) is Profile.DEFAULT
    assert profile_of(theirs.column_names) is profile
    assert from_profile(theirs.slice(start), profile, task).equals(ours.slice(start))
    assert to_profile(ours.slice(0, 0), profile, task, padding).schema == theirs.schema


def test_megatron_gets_a_mask_shifted_within_each_example():
    rows = [pack([sequence([5, 6], [7, 2]), sequence([], [8, 9, 2])]), pack([sequence([], [4, 2])])]
    assert to_profile(table(rows), MEGATRON, Task.SFT).to_pydict() == {
        "input_ids": [[5, 6, 7, 2, 8, 9, 2], [4, 2]],
        "loss_mask": [[0, 1, 1, 0, 1, 1, 0], [1, 0]],
        "seq_start_id": [[0, 4], [0]],
    }


def test_trl_gets_whole_sequences_for_a_pair_and_two_parts_for_kto():
    [row] = to_profile(table([pair([5, 6], [7], [8, 9])]), TRL, Task.PREFERENCE).to_pylist()
    assert (row["chosen_ids"], row["rejected_ids"]) == ([5, 6, 7], [5, 6, 8, 9])
    assert "prompt_ids" not in row

    [row] = to_profile(table([sequence([5, 6], [7]) | {"label": True}]), TRL, Task.KTO).to_pylist()
    assert (row["prompt_ids"], row["completion_ids"], row["label"]) == ([5, 6], [7], True)


def test_llama_factory_gets_each_prompt_with_the_answer_before_for_kto():
    rows = [sequence([1], [2, 3, 4]) | {"label": True}, sequence([5, 6], [7]) | {"label": False}]
    theirs = to_profile(table(rows), FACTORY, Task.KTO).to_pydict()
    assert theirs["kl_input_ids"] == [[1, 7], [5, 6, 2, 3]]
    assert theirs["kl_labels"] == [[X, 7], [X, X, 2, 3]]
    assert theirs["kto_tags"] == [True, False]
    assert theirs["images"] == theirs["videos"] == theirs["audios"] == [None, None]


def test_llama_factory_gets_packed_examples_numbered_in_rows_of_a_multiple_of_8():
    rows = table([pack([sequence([5], [6, 2]), sequence([7], [2])], width=6)])
    [row] = to_profile(rows, FACTORY, Task.SFT, Padding(length=6)).to_pylist()
    assert row["input_ids"] == [5, 6, 2, 7, 2, 0, 0, 0]
    assert row["labels"] == [X, 6, 2, X, 2, X, X, X]
    assert row["attention_mask"] == [1, 1, 1, 2, 2, 0, 0, 0]
    assert row["position_ids"] == [0, 1, 2, 0, 1, 0, 0, 0]
    assert row["packing_params"]["sequence_boundaries"] == [0, 3, 5, 8]
    assert row["packing_params"]["right_padding_length"] == 3


def test_a_full_row_of_one_example_still_counts_as_packed_for_llama_factory():
    rows = table([pack([sequence([5] * 6, [6, 2])], width=8)])
    [row] = to_profile(rows, FACTORY, Task.SFT, Padding(length=8)).to_pylist()
    assert row["packing_params"] == {
        "sequence_boundaries": [0, 8, 8],
        **{f"{media}_subseq_ids": [2**32] for media in ("image", "video", "audio")},
        "right_padding_length": 0,
    }


def test_packed_llama_factory_rows_without_packing_params_are_still_undone():
    stored = pa.table(
        {
            **dict.fromkeys(("images", "videos", "audios"), pa.nulls(1)),
            "attention_mask": [[1, 1, 1, 2, 2, 0]],
            "position_ids": [[0, 1, 2, 0, 1, 0]],
            "input_ids": [[5, 6, 2, 7, 2, 0]],
            "labels": [[X, 6, 2, X, 2, X]],
        }
    )
    expected = pack([sequence([5], [6, 2]), sequence([7], [2])], width=6)
    assert from_profile(stored, FACTORY, Task.SFT).to_pylist() == [expected]


def test_megatron_pads_what_is_left_of_each_sequence_after_its_shift():
    rows = [pack([sequence([5], [6, 2]), sequence([7, 7], [8, 8, 2])]), pack([sequence([], [2])])]
    assert to_profile(table(rows), MEGATRON, Task.SFT, Padding(id=2, multiple=4)).to_pydict() == {
        "input_ids": [[5, 6, 2, 2, 2, 7, 7, 8, 8, 2], [2]],
        "loss_mask": [[1, 1, 0, 0, 0, 0, 1, 1, 1, 0], [0]],
        "seq_start_id": [[0, 5], [0]],
        "seq_lengths": [[3, 5], [1]],
    }


def test_a_carried_loss_mask_beside_labels_is_not_taken_for_the_profile():
    assert profile_of(["input_ids", "labels", "label", "loss_mask"]) is Profile.DEFAULT


@pytest.mark.parametrize(
    ("profile", "task", "format", "traits", "remedy"),
    [
        (TRL, Task.CLASSIFY, Format.PARQUET, "", "Leave --profile out"),
        (TRL, Task.SFT, Format.PARQUET, "padded", "Leave --pad-to-max-length out"),
        (FACTORY, Task.SFT, Format.PARQUET, "", "Add --format arrow"),
        (FACTORY, Task.SFT, Format.ARROW, "packed", "Add --pad-to-max-length"),
        (FACTORY, Task.KTO, Format.ARROW, "padded", "Leave --pad-to-max-length out"),
        (FACTORY, Task.SFT, Format.ARROW, "extra", "Leave --provenance"),
        (MEGATRON, Task.PREFERENCE, Format.PARQUET, "packed", "only for sft, text"),
        (MEGATRON, Task.SFT, Format.PARQUET, "", "Add --pack"),
        (MEGATRON, Task.SFT, Format.ARROW, "packed", "Leave --format out"),
        (MEGATRON, Task.SFT, Format.PARQUET, "packed padded", "Leave --pad-to-max-length out"),
    ],
)
def test_what_a_trainer_cannot_take_is_refused(profile, task, format, traits, remedy):
    flags = [trait in traits for trait in ("packed", "padded", "extra")]
    check_profile(Profile.DEFAULT, task, format, *flags)
    with pytest.raises(UsageError, match=remedy):
        check_profile(profile, task, format, *flags)


def test_a_carried_field_never_replaces_a_column_of_the_profile():
    with pytest.raises(UsageError, match='"images"'):
        to_profile(table([sequence([1], [2]) | {"images": "a.png"}]), FACTORY, Task.SFT)
