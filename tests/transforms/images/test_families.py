"""Each family's ids are those of its processor in transformers."""

import random

import pytest

from tests.vision import FAMILIES, OTHER, SMOLVLM, ids_of, opened, picture, processor_of, tokenized
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.images.checks import checked_size
from tokenloom.transforms.images.families.qwen_vl import QwenVL

pytestmark = pytest.mark.slow


def chats():
    wide, tall = picture(211, 97), picture(60, 333, format="JPEG")
    return [
        ([wide, "What is this?"], "A box."),
        (["Is\n", wide, "\n like\n\n", tall, "\nthis?"], "No."),
        (["This:", tall], "Tall.", "And in words?", "Tall.", [wide, wide], "Wide."),
        ("No image here.", "So it is."),
    ]


@pytest.mark.parametrize("family", [*FAMILIES, OTHER])
def test_chats_have_the_processors_ids_and_train_no_image(family, staged_of):
    staged, processor = staged_of(family, small=True), processor_of(family, small=True)
    assert (staged.processor.family is None) == (family == OTHER)
    made = tokenized(staged, chats())
    assert made.rejects == []
    for row, chat in zip(made.rows.to_pylist(), chats(), strict=True):
        assert row["input_ids"] == ids_of(processor, *chat)
        trained = [label for label in row["labels"] if label != -100]
        answers = processor.tokenizer.decode(trained, skip_special_tokens=True)
        assert answers.replace(" ", "") == "".join(chat[1::2]).replace(" ", "")
        given = [part for turn in chat for part in turn if isinstance(part, bytes)]
        assert [image["bytes"] for image in row["images"]] == given


def test_smolvlms_own_checkpoint():
    from transformers import AutoProcessor

    from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
    from tokenloom.transforms.storage import Storage

    staged, processor = stage_tokenizer(SMOLVLM, Storage()), AutoProcessor.from_pretrained(SMOLVLM)
    assert staged.processor.family
    rows = tokenized(staged, chats()).rows["input_ids"].to_pylist()
    assert rows == [ids_of(processor, *chat) for chat in chats()]


def assert_rule_holds(family, staged, pictures):
    """Takes pairs of a size and a picture. The processor leaves out what only costs time."""
    processor = processor_of(family, small=False)
    quick = {"do_rescale": False, "do_normalize": False, "resample": 0, "add_special_tokens": False}
    for size, image in pictures:
        try:
            ids = processor(text=[processor.image_token], images=[[image]], **quick)["input_ids"][0]
        except (ValueError, RuntimeError):
            with pytest.raises(ValueError, match="side"):
                staged.processor.family.text(*size)
        else:
            text = staged.processor.family.text(*size)
            assert processor.tokenizer.encode(text, add_special_tokens=False) == list(ids), size


@pytest.mark.parametrize("family", FAMILIES)
def test_odd_sizes(family, staged_of):
    from PIL import Image

    draw = random.Random(family).uniform
    sizes = [(int(2 ** draw(2, 11.5)), int(2 ** draw(2, 11.5))) for _ in range(25)]
    sizes += [(1, 1), (4490, 1), (2, 401), (42, 70), (448, 896), (1025, 1024)]
    assert_rule_holds(family, staged_of(family), ((it, Image.new("RGB", it)) for it in sizes))


@pytest.fixture(scope="module")
def real_pictures(samples):
    files = [it for it in (samples / "images").rglob("*") if it.suffix in (".jpg", ".png")]
    assert len(files) > 100
    return [(checked_size("", it.read_bytes()), opened(it.read_bytes())) for it in files]


# SmolVLM's class has the rule of Idefics3's, and takes twice as long.
@pytest.mark.parametrize("family", [it for it in FAMILIES if it != "smolvlm"])
def test_every_real_file(family, staged_of, real_pictures):
    assert_rule_holds(family, staged_of(family), real_pictures)


def test_a_size_that_the_processor_refuses_is_a_reject(staged_of):
    (reject,) = tokenized(staged_of("qwen2_vl"), [([picture(500, 2), "Hm?"], "No.")]).rejects
    assert (reject.reason, "500 by 2" in reject.detail) == (Reason.IMAGE_DAMAGED, True)


@pytest.mark.parametrize(
    ("family", "arguments", "has_rule"),
    [
        ("qwen2_vl", {"max_pixels": 6000}, True),
        ("idefics3", {"do_image_splitting": False}, True),
        ("gemma3", {"do_pan_and_scan": True}, False),
        ("internvl", {"crop_to_patches": False}, False),
    ],
)
def test_a_processors_arguments_change_the_ids(family, arguments, has_rule, staged_of):
    staged, processor = staged_of(family, True, **arguments), processor_of(family, small=True)
    chat = [picture(900, 400), "Hm?"], "No."
    (ids,) = tokenized(staged, [chat]).rows["input_ids"].to_pylist()
    assert ids == ids_of(processor, *chat, processor_kwargs=arguments) != ids_of(processor, *chat)
    assert bool(staged.processor.family) == has_rule
    assert staged.fingerprint != staged_of(family, True).fingerprint


def test_an_unknown_argument_lists_the_known_ones(staged_of):
    with pytest.raises(UsageError, match=r'no setting "max_pixel".*max_pixels'):
        staged_of("qwen2_vl", max_pixel=5)


def test_a_wrong_rule_gives_way_to_the_processor(staged_of, monkeypatch):
    monkeypatch.setattr(QwenVL, "text", lambda self, width, height: self.token)
    staged, chat = staged_of("qwen2_vl", True, do_resize=True), chats()[1]
    assert staged.processor.family is None
    ids = tokenized(staged, [chat]).rows["input_ids"].to_pylist()
    assert ids == [ids_of(processor_of("qwen2_vl", small=True), *chat)]
