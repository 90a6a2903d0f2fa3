"""Labels and truncation in rows with images, for each task."""

import json
import random
import re

import pytest

from tests.vision import ids_of, picture, processor_of, record_of, tokenized
from tokenloom.transforms.core.choices import (
    History,
    Overflow,
    PromptColumn,
    SpecialTokens,
    Task,
    TrainOn,
    TruncationMode,
)
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.images import expansion

pytestmark = pytest.mark.slow
A, B, C = picture(150, 100, 1), picture(60, 90, 2), picture(80, 80, 3)
WORDS = "Some words of a long question. " * 6
WHOLE = {
    "qwen2_vl": r"<\|vision_start\|>(?:<\|image_pad\|>)+<\|vision_end\|>",
    "idefics3": r"(?:<fake_token_around_image><row_\d_col_\d>(?:<image>)+\n?)+\n"
    r"<fake_token_around_image><global-img>(?:<image>)+<fake_token_around_image>",
}


def decoded(family, ids):
    return processor_of(family, small=True).tokenizer.decode([it for it in ids if it != -100])


def files(row):
    return [image["bytes"] for image in row.get("images", ())]


@pytest.mark.parametrize("family", WHOLE)
@pytest.mark.parametrize("train_on", TrainOn)
def test_no_max_length_cuts_an_image_or_parts_it_from_its_file(family, train_on, staged_of):
    staged, processor = staged_of(family, small=True), processor_of(family, small=True)
    chats = [
        ([A, "One?"], "Yes.", ["Two?", B, C], "No.", [WORDS, A, "Three?"], "Yes, it is."),
        ([B, WORDS], WORDS),
    ]
    texts = {
        it: re.search(WHOLE[family], decoded(family, ids_of(processor, [it], "a")))[0]
        for it in (A, B, C)
    }
    draw, counts = random.Random(0).choice, set()
    for length in range(20, 480, 11):
        modes = {"truncation_mode": draw(list(TruncationMode))}
        modes["overflow"] = draw([Overflow.TRUNCATE, Overflow.TERMINATE])
        made = tokenized(staged, chats, max_length=length, train_on=train_on, **modes)
        assert {it.reason for it in made.rejects} <= {Reason.TOO_LONG}
        for row, metadata in zip(made.rows.to_pylist(), made.metadata.to_pylist(), strict=True):
            text = decoded(family, row["input_ids"])
            assert len(row["input_ids"]) <= length
            assert re.findall(WHOLE[family], text) == [texts[it] for it in files(row)]
            for rest in re.sub(WHOLE[family], "", text), decoded(family, row["labels"]):
                assert not re.search("image|vision|<row|global", rest)
            assert metadata["images"] == len(files(row))
            counts.add(len(files(row)))
    assert counts >= {1, 3, 4}


def test_an_old_exchange_takes_its_image_along_and_a_question_keeps_its_own(staged_of):
    staged, processor = staged_of("qwen2_vl", True), processor_of("qwen2_vl", small=True)
    chat = [A, "One?"], "Yes.", [B, "Two and more?"], "No."
    for kept in (chat[2:], ([B, "more?"], "No.")):
        expected = ids_of(processor, *kept)
        made = tokenized(staged, [chat], train_on=TrainOn.LAST, max_length=len(expected))
        (row,) = made.rows.to_pylist()
        assert (row["input_ids"], files(row)) == (expected, [B])
    (reject,) = tokenized(staged, [chat], max_length=40).rejects
    assert (reject.reason, "--processor-argument" in reject.detail) == (Reason.TOO_LONG, True)


@pytest.mark.parametrize("special_tokens", SpecialTokens)
def test_a_placeholder_in_a_record_without_images_stays_text(special_tokens, staged_of):
    staged = staged_of("idefics3", small=True)
    records = [("Is <image> a tag?", "Yes."), {"prompt": "<image> is", "completion": " a tag"}]
    made = tokenized(staged, [*records, ([A, "Hm?"], "No.")], special_tokens=special_tokens)
    *texts, _ = made.rows["input_ids"].to_pylist()
    assert len(texts) == 2
    for ids in texts:
        assert "<image>" in decoded("idefics3", ids)
        assert staged.processor.token_id not in ids


def test_the_models_own_token_in_a_question_is_no_second_image(staged_of):
    staged, chat = staged_of("qwen2_vl", True), ([B, "<|image_pad|>?"], "A tag.")
    (ids,) = tokenized(staged, [chat]).rows["input_ids"].to_pylist()
    assert ids.count(staged.processor.token_id) == 6
    (reject,) = tokenized(staged, [chat], special_tokens=SpecialTokens.PARSE).rejects
    assert reject.reason is Reason.IMAGE_COUNT


def test_an_image_that_the_template_drops_is_a_reject(staged_of):
    (reject,) = tokenized(staged_of("llava", True), [("Draw.", ["Here:", A])]).rejects
    assert reject.reason is Reason.TEMPLATE_DROPS_CONTENT


def test_an_image_counts_towards_the_records_limit_each_time(staged_of, monkeypatch):
    monkeypatch.setattr(expansion, "MOST_BYTES_IN_A_RECORD", 2 * len(A))
    made = tokenized(staged_of("llava", True), [([A, A], "Two."), ([A, A, A], "Three.")])
    assert [(it.line, it.reason) for it in made.rejects] == [(1, Reason.RECORD_TOO_LARGE)]


def test_kept_history_and_loss_weights(staged_of):
    chat = [A, "One?"], "Yes.", ["Two?", B], "No."
    rules = {"history": History.KEEP, "loss_weight": {"answer": 0.5}}
    (row,) = tokenized(staged_of("qwen2_vl", True), [chat], **rules).rows.to_pylist()
    assert row["input_ids"] == ids_of(processor_of("qwen2_vl", small=True), *chat)
    assert row["loss_weights"] == [0.5 * (label != -100) for label in row["labels"]]
    assert decoded("qwen2_vl", row["labels"]) == "Yes.<|im_end|>No.<|im_end|>"


def test_preference_kto_and_prompt(staged_of):
    staged, processor = staged_of("qwen3_vl", True), processor_of("qwen3_vl", small=True)
    question = ["Is", A, "big?"]
    prompt = record_of((question,))["messages"]
    asked = ids_of(processor, question, add_generation_prompt=True)

    def row(record, task, **rules):
        (found,) = tokenized(staged, [record], task, **rules).rows.to_pylist()
        assert files(found) == [A]
        return found

    pair = row({"prompt": prompt, "chosen": "Yes.", "rejected": "No."}, Task.PREFERENCE)
    assert pair["prompt_input_ids"] == asked
    assert pair["rejected_input_ids"] == ids_of(processor, question, "No.")
    judged = row({"prompt": prompt, "completion": "Yes.", "label": True}, Task.KTO)
    assert judged["input_ids"] == pair["chosen_input_ids"] == ids_of(processor, question, "Yes.")
    for text, length in ("big?", None), ("g?", len(asked) - 2):
        alone = row(
            {"prompt": prompt}, Task.PROMPT, prompt_column=PromptColumn.JSON, max_length=length
        )
        assert alone["input_ids"] == ids_of(processor, ["Is", A, text], add_generation_prompt=True)
        parts = [{"type": "text", "text": "Is"}, {"type": "image"}, {"type": "text", "text": text}]
        assert list(map(json.loads, alone["prompt"])) == [{"role": "user", "content": parts}]
