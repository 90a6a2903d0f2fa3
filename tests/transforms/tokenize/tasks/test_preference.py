import pytest

from tests.models import GPT2, SMOL
from tests.reference import Reference, load_tokenizer
from tests.transforms.tokenize.running import ENCODERS, chat, reasons, row, tokenize, trained

EOS = 50256
GOOD = {"prompt": "Pick:", "chosen": " a", "rejected": " b"}

pytestmark = pytest.mark.parametrize("encoder", ENCODERS)


def test_both_sides_begin_with_the_prompt(encoder):
    record = {
        "prompt": "\n\nHuman: What is 2+2?\n\nAssistant:",
        "chosen": " 4.",
        "rejected": " 22.",
    }
    prompt = [198, 198, 20490, 25, 1867, 318, 362, 10, 17, 30, 198, 198, 48902, 25]
    assert row(GPT2, "preference", record, encoder=encoder) == {
        "prompt_input_ids": prompt,
        "prompt_attention_mask": [1] * 14,
        "chosen_input_ids": [*prompt, 604, 13, EOS],
        "chosen_attention_mask": [1] * 17,
        "chosen_labels": [-100] * 14 + [604, 13, EOS],
        "rejected_input_ids": [*prompt, 2534, 13, EOS],
        "rejected_attention_mask": [1] * 17,
        "rejected_labels": [-100] * 14 + [2534, 13, EOS],
    }


def test_the_prompt_is_shared_although_a_space_merges_on_one_side(encoder):
    record = {"prompt": "Fruit: ", "chosen": "plum", "rejected": "\nplum"}
    found = row(GPT2, "preference", record, encoder=encoder)
    assert found["prompt_input_ids"] == [37, 4872, 25]
    assert found["chosen_labels"] == [-100] * 3 + [22802, EOS]
    assert found["rejected_labels"] == [-100] * 3 + [220, 198, 489, 388, EOS]


def test_an_implicit_prompt_ends_at_the_assistants_header(encoder):
    chosen = "\n\nHuman: Tea?\n\nAssistant: Yes"
    record = {"chosen": chosen, "rejected": chosen + " please"}
    found = row(GPT2, "preference", record, encoder=encoder)
    assert trained(found, "chosen_labels") == [3363, EOS]
    assert trained(found, "rejected_labels") == [3363, 3387, EOS]


def test_pairs_that_are_equal_and_pairs_that_become_equal_have_different_reasons(encoder):
    late = {"prompt": "Pick:", "chosen": " a b c d e f left", "rejected": " a b c d e f right"}
    equal = {**late, "rejected": late["chosen"]}
    result = tokenize(GPT2, "preference", [late, equal, GOOD], max_length=6, encoder=encoder)
    assert reasons(result) == [(1, "identical_after_truncation"), (2, "identical_pair")]
    assert result.rows.num_rows == 1


def test_only_the_last_answer_of_a_history_is_trained(encoder):
    sides = {side: chat("A?", "B.", "C?", side)["messages"] for side in ("chosen", "rejected")}
    found = row(SMOL, "preference", sides, encoder=encoder)
    explicit = {"prompt": sides["chosen"][:3], "chosen": "chosen", "rejected": "rejected"}
    assert [found] == Reference(SMOL, "preference").rows(explicit)


def test_facts_take_the_longer_side_and_count_both(encoder):
    record = {"prompt": "a b c d e f", "chosen": " g h i j k l", "rejected": " m"}
    (metadata,) = tokenize(
        GPT2, "preference", [record], max_length=8, encoder=encoder
    ).metadata.to_pylist()
    assert metadata == dict.fromkeys(metadata, 0) | {
        "record": 0,
        "line": 1,
        "length_before": 13,
        "length_after": 8,
        "prompt_before": 6,
        "prompt_after": 4,
        "answer_before": 7,
        "answer_after": 4,
        "tokens": 14,
        "trained_tokens": 6,
        "unknown_tokens": 0,
        "label": None,
        "truncated": True,
        "unterminated": True,
        "chosen_longer": True,
        "control_strings": False,
        "templated": False,
        "templated_twice": False,
    }


def test_compat_keeps_equal_pairs_and_rejects_eos(encoder):
    records = [{**GOOD, "rejected": " a"}, {**GOOD, "chosen": " a<|endoftext|>"}]
    result = tokenize(GPT2, "preference", records, compat="dpo", encoder=encoder)
    assert reasons(result) == [(2, "contains_eos")]
    assert result.rows.to_pylist() == Reference(GPT2, "preference", compat="dpo").table(records)


def test_compat_takes_a_chats_rendered_prompt(encoder):
    record = {"instruction": "Pick.", "chosen": "A", "rejected": "B"}
    found = row(GPT2, "preference", record, compat="dpo", encoder=encoder)
    plain = {"prompt": "### Instruction:\nPick.\n\n### Response:\n", "chosen": "A", "rejected": "B"}
    assert [found] == Reference(GPT2, "preference", compat="dpo").rows(plain)


def test_compat_takes_the_eos_that_a_template_writes_into_the_prompt(encoder):
    record = {"instruction": "Pick.", "chosen": "A", "rejected": "B"}
    found = row(SMOL, "preference", record, compat="dpo", encoder=encoder)
    tokenizer = load_tokenizer(SMOL)
    prompt = tokenizer.apply_chat_template(
        chat("Pick.")["messages"], add_generation_prompt=True, return_dict=False
    )
    assert found["prompt_input_ids"] == prompt
    assert found["chosen_labels"] == [-100] * len(prompt) + tokenizer.encode("A<|im_end|>")


def test_compat_rejects_eos_in_a_plain_prompt_and_inside_a_chats_answer(encoder):
    records = [
        {**GOOD, "prompt": "Pick<|im_end|>"},
        {"instruction": "Pick.", "chosen": "A<|im_end|>A", "rejected": "B"},
    ]
    options = {"compat": "dpo", "special_tokens": "parse", "encoder": encoder}
    result = tokenize(SMOL, "preference", records, **options)
    assert reasons(result) == [(1, "contains_eos"), (2, "contains_eos")]
