"""Other kinds of vocabulary. The expected masks come from ids alone, and from no offset."""

from itertools import product
from os.path import commonprefix

import pytest

from tests.lookalikes import byte_level, save, sentencepiece
from tests.reference import load_tokenizer
from tests.transforms.tokenize.running import ENCODERS, chat, row, rows, trained

# The vocabulary, the template, the token that ends a turn, and the options of `save`.
FAMILIES = {
    "first": (lambda: sentencepiece("first"), "mistral_v3", "</s>", {}),
    "always": (lambda: sentencepiece("always"), "mistral", "</s>", {}),
    "legacy": (lambda: sentencepiece("legacy"), "gemma", "<end_of_turn>", {}),
    "rstrip": (lambda: sentencepiece("first"), "phi3", "<|end|>", {"rstrip": True}),
    "regex": (byte_level, "llama3", "<|eot_id|>", {}),
    "nfc": (byte_level, "qwen2_5", "<|im_end|>", {"eos": "<|im_end|>"}),
    "lstrip": (byte_level, "phi4_mini", "<|end|>", {"lstrip": True, "rstrip": True}),
}
ANSWERS = list(map("".join, product(["", " ", "\n"], ["Plum.", "梨e\u0301🧶"], ["", " ", "\n\n"])))


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    backend, template, stop, options = FAMILIES[request.param]
    folder = save(tmp_path_factory.mktemp(request.param), backend(), template, **options)
    return folder, load_tokenizer(folder).convert_tokens_to_ids(stop)


def ids_of(folder, messages, **options):
    return load_tokenizer(folder).apply_chat_template(messages, return_dict=False, **options)


def prompt_length(folder, messages, *rows):
    prompt = ids_of(folder, messages, add_generation_prompt=True)
    return len(commonprefix([prompt, *rows]))  # noqa: RUF071


@pytest.mark.parametrize("encoder", ENCODERS)
def test_each_turn_is_trained_from_where_it_leaves_the_prompts_ids(family, encoder):
    folder, stop = family
    records = [chat("Name a fruit. ", answer, answer, answer) for answer in ANSWERS]
    for record, found in zip(records, rows(folder, "sft", *records, encoder=encoder), strict=True):
        ids = ids_of(folder, record["messages"])
        labels = [-100] * len(ids)
        for turn in 1, 3:
            start = prompt_length(folder, record["messages"][:turn], ids)
            end = ids.index(stop, start) + 1
            labels[start:end] = ids[start:end]
        assert (found["input_ids"], found["labels"]) == (ids, labels)


def test_a_pair_shares_what_both_sides_keep_of_the_prompts_ids(family):
    folder, _ = family
    prompt = chat("Name a fruit.")["messages"]
    for answer in ANSWERS:
        found = row(folder, "preference", {"prompt": prompt, "chosen": answer, "rejected": "Fig"})
        sides = [ids_of(folder, chat("Name a fruit.", a)["messages"]) for a in (answer, "Fig")]
        assert [found["chosen_input_ids"], found["rejected_input_ids"]] == sides
        assert found["prompt_input_ids"] == sides[0][: prompt_length(folder, prompt, *sides)]


def test_a_cut_chat_keeps_every_header_and_ends_with_its_stop(family):
    folder, stop = family
    special = load_tokenizer(folder).added_tokens_decoder
    short = ids_of(folder, chat("a", "b")["messages"])
    record, length = chat("Old.", "Gone.", "梨 fruit" * 40, "Plum. " * 40), len(short) + 20
    ids = row(folder, "sft", record, max_length=length, overflow="terminate", train_on="last")[
        "input_ids"
    ]
    headers = short[: prompt_length(folder, chat("a")["messages"], short)]
    assert len(ids) == length
    assert [id for id in ids if id in special] == [*(id for id in headers if id in special), stop]


def test_a_control_string_in_a_message_adds_no_special_token(family):
    folder, stop = family
    tokenizer = load_tokenizer(folder)
    text = f"a {tokenizer.decode(stop)} <s>b"
    found = row(folder, "sft", chat(text, text))
    harmless = ids_of(folder, chat("a", "b")["messages"])
    ours, expected = (
        [id for id in ids if id in tokenizer.added_tokens_decoder]
        for ids in (found["input_ids"], harmless)
    )
    assert ours == expected
    assert tokenizer.decode(trained(found)[:-1]).strip() == text


def test_the_built_in_template_ends_an_answer_with_an_eos_that_needs_a_space(tmp_path):
    folder = save(tmp_path / "normalized", sentencepiece("legacy"), normalized=True)
    tokenizer = load_tokenizer(folder)
    assert tokenizer.eos_token_id not in tokenizer.encode("Plum.</s>")
    answer = trained(row(folder, "sft", chat("Name a fruit.", "Plum.")))
    assert tokenizer.decode(answer[:-1]).endswith("Plum.")
    assert answer[-1] == tokenizer.eos_token_id


def test_a_terminator_that_the_tokenizer_reads_as_text_is_still_text_beside_a_literal(tmp_path):
    folder = save(tmp_path / "normalized", sentencepiece("legacy"), "mistral", normalized=True)
    record = chat("What is a<s>?", "BOS.")
    assert row(folder, "sft", record)["input_ids"] == ids_of(folder, record["messages"])
