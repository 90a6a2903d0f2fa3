"""Properties of truncation, and equality with the reference's plain loops, on made-up records."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models import BERT, GPT2, ROBERTA, SMOL, T5
from tests.reference import Reference
from tests.transforms.tokenize.running import ENCODERS, chat, tokenize
from tokenloom.transforms.tokenize.truncation import Budget, share_budget

WORDS = ["a", " b", " plum", "s", " ", "\n", ".", " 42", "é", " 字", "🙂"]
texts = st.lists(st.sampled_from(WORDS), max_size=24).map(lambda words: "x" + "".join(words))
loose = st.tuples(st.sampled_from(["", " ", "\n"]), texts).map("".join)
chats = st.builds(
    lambda turns, system: chat(*(text for turn in turns for text in turn), system=system),
    st.lists(st.tuples(texts, loose), min_size=1, max_size=5),
    st.none() | texts,
)
unanswered = st.builds(
    lambda record, text: {"messages": [*record["messages"], {"role": "user", "content": text}]},
    chats,
    texts,
)
completions = st.fixed_dictionaries({"prompt": loose, "completion": loose})
pairs = st.fixed_dictionaries({"prompt": loose, "chosen": loose, "rejected": loose})
chat_pairs = st.fixed_dictionaries(
    {"prompt": chats.map(lambda c: c["messages"][:-1]), "chosen": loose, "rejected": loose}
)
encoders = st.sampled_from(ENCODERS)
few = settings(max_examples=60)


def batches(records):
    return st.lists(records, min_size=1, max_size=5)


@st.composite
def limits(draw, shortest=2, longest=90, overflows=("truncate", "terminate", "drop")):
    max_length = draw(st.integers(shortest, longest))
    return {
        "max_length": max_length,
        "max_prompt_length": draw(st.none() | st.integers(1, max_length - 1)),
        "truncation_mode": draw(st.sampled_from(["keep_end", "keep_start"])),
        "overflow": draw(st.sampled_from(overflows)),
    }


def check(name, task, records, encoder, **options):
    result = tokenize(name, task, records, encoder=encoder, **options)
    rows = result.rows.to_pylist()
    assert rows == Reference(name, task, **options).table(records)
    assert len(rows) + len(result.rejects) == len(records)
    for row in rows:
        for column, values in row.items():
            if isinstance(values, list):
                assert len(values) <= options["max_length"]
                assert not column.endswith("labels") or set(values) != {-100}
    return result


@given(st.data(), st.integers(2, 200), st.integers(0, 300), st.integers(1, 300))
def test_the_prompt_gives_way_only_as_far_as_it_must(data, max_length, prompt, answer):
    floor = data.draw(st.integers(1, max_length - 1))
    columns = np.array([[prompt], [answer], [prompt]])
    (kept,) = share_budget(*columns, Budget(max_length, floor))
    assert min(prompt, floor) <= kept <= min(prompt, max_length - 1)
    if kept < prompt:
        assert kept + answer >= max_length
    if kept + answer > max_length:
        assert kept == min(prompt, floor)


@few
@given(st.sampled_from([GPT2, ROBERTA, T5]), batches(completions), encoders, limits(longest=40))
def test_plain_rows_use_the_whole_budget(name, records, encoder, options):
    for metadata in check(name, "sft", records, encoder, **options).metadata.to_pylist():
        assert metadata["length_after"] == min(metadata["length_before"], options["max_length"])
        assert metadata["truncated"] == (metadata["length_before"] > options["max_length"])


@settings(max_examples=120)
@given(
    st.sampled_from([GPT2, SMOL]),
    batches(chats | unanswered | completions),
    encoders,
    limits(shortest=8),
    st.sampled_from(["assistant", "last"]),
)
def test_chats_equal_the_reference(name, records, encoder, options, train_on):
    check(name, "sft", records, encoder, train_on=train_on, **options)


@settings(max_examples=120)
@given(st.sampled_from([GPT2, SMOL]), batches(pairs | chat_pairs), encoders, limits())
def test_both_sides_of_a_pair_keep_the_same_prompt(name, records, encoder, options):
    for row in check(name, "preference", records, encoder, **options).rows.to_pylist():
        size = len(row["prompt_input_ids"])
        for side in "chosen", "rejected":
            assert row[f"{side}_input_ids"][:size] == row["prompt_input_ids"]
            assert row[f"{side}_labels"][: size + 1].count(-100) == size


@few
@given(batches(pairs), encoders, limits(longest=40, overflows=["truncate"]))
def test_compat_equals_the_reference(records, encoder, options):
    check(GPT2, "preference", records, encoder, compat="dpo", **options)


@few
@given(st.sampled_from([T5, ROBERTA]), batches(completions), encoders, limits(3, 30))
def test_seq2seq_equals_the_reference(name, records, encoder, options):
    check(name, "seq2seq", records, encoder, **options)


@few
@given(
    st.sampled_from([BERT, ROBERTA, GPT2]),
    batches(
        st.fixed_dictionaries(
            {"text": texts, "label": st.integers(0, 9)}, optional={"text_pair": texts}
        )
    ),
    encoders,
    st.integers(6, 30),
)
def test_classified_texts_are_cut_as_the_tokenizer_cuts_them(name, records, encoder, max_length):
    check(name, "classify", records, encoder, max_length=max_length)
