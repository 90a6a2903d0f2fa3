"""Every way to spell a chat with images gives the same messages."""

import base64
import json

import pytest

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.media import PART
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.core.template_traits import TemplateTraits
from tokenloom.transforms.images.messages import chats_of
from tokenloom.transforms.normalize import normalize

VISION = Shaping(template=TemplateTraits(shows_images=True))
DATA = b"\xff\xd8\xff" + bytes(range(40))
BASE64 = base64.b64encode(DATA).decode()
URL = f"data:image/jpeg;base64,{BASE64}"
WHO = {"type": "text", "text": "Who?"}
QA = {"question": "Who?", "answer": "Ada."}


def chat(content, **fields):
    turns = [{"role": "user", "content": content}, {"role": "assistant", "content": "Ada."}]
    return {"messages": turns, **fields}


def read(record, task=Task.SFT, columns=None, shaping=VISION):
    return normalize(RawRecords([record], [1], [], 1), columns or {}, task, shaping)


def shown(record, task=Task.SFT, columns=None):
    """The contents of each of its chats, with each image as [its name], or [bytes] for DATA."""
    records = read(record, task, columns)
    assert records.rejects == []

    def spelled(message):
        text = message["content"]
        for image in message.get("media", ()):
            text = text.replace(PART, f"[{'bytes' if image.data == DATA else image.name}]", 1)
        return text

    return [list(map(spelled, it.messages)) for it in chats_of(records.values[0])]


@pytest.mark.parametrize(
    "record",
    [
        {"image": "a.png", **QA},
        {"Image": "a.png", "image_id": 7, "image_url": "https://host.test/a.png", **QA},
        {"file_name": "a.png", **QA},
        {"images": '["a.png"]', **QA},
        {"image_path": "a.png", "image": None, "prompt": "Who?", "completion": "Ada."},
        {"image": "a.png", "question": "<image1>Who?", "answer": "Ada."},
        {
            "image": "a.png",
            "conversations": [
                {"from": "human", "value": "<image>Who?"},
                {"from": "gpt", "value": "Ada."},
            ],
        },
        chat("<image>Who?", images=["a.png"], videos=[]),
        chat("Who?", images=[{"bytes": None, "path": "a.png"}]),
        chat([{"type": "image"}, WHO], images=["a.png"]),
        chat([{"type": "image", "text": None, "index": 0}, WHO], images=["a.png"]),
        chat([{"type": "image", "image": "a.png"}, WHO]),
        chat([{"type": "image", "path": "a.png"}, WHO], images=["a.png"]),
        chat([{"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}}, WHO]),
        chat([{"type": "image", "source": {"type": "url", "url": "a.png"}}, WHO]),
        chat(
            [
                {"type": "text", "text": "<IMG_CONTEXT>Who?"},
                {"type": "image_url", "image_url": {"url": "a.png", "image_wh": [3, 4]}},
            ]
        ),
        {"messages": json.dumps(chat([{"type": "image", "url": "a.png"}, WHO])["messages"])},
    ],
)
def test_a_path(record):
    assert shown(record) == [["[a.png]Who?", "Ada."]]


@pytest.mark.parametrize(
    "record",
    [
        {"image": {"bytes": DATA, "path": "a.jpg"}, **QA},
        {"image": {"bytes": BASE64}, **QA},
        {"image": DATA, **QA},
        {"image": BASE64, **QA},
        chat("<image>Who?", images=[URL]),
        chat([{"type": "image_url", "image_url": {"url": URL}}, WHO]),
        chat([{"type": "input_image", "image_url": URL}, {"type": "input_text", "text": "Who?"}]),
        chat([{"type": "image", "source": {"type": "base64", "data": BASE64}}, WHO]),
        chat([{"image": {"format": "jpeg", "source": {"bytes": BASE64}}}, {"text": "Who?"}]),
        chat([{"inlineData": {"mimeType": "image/jpeg", "data": BASE64}}, {"text": "Who?"}]),
    ],
)
def test_bytes(record):
    assert shown(record) == [["[bytes]Who?", "Ada."]]


def test_several_images_keep_their_order_or_follow_their_numbers():
    two = {"images": ["a.png", "b.png"]}
    assert shown(chat("<image> or\n<image>?", **two))[0][0] == "[a.png] or\n[b.png]?"
    assert shown(chat("Which?", **two))[0][0] == "[a.png][b.png]Which?"
    numbered = {"image_10": None, "image_2": "b.png", "image_1": "a.png"}
    assert (
        shown(chat("<image 2> <image 1> <image 2>", **numbered))[0][0] == "[b.png] [a.png] [b.png]"
    )


def test_an_image_inside_a_tools_result():
    call = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
    image = {"type": "image", "source": {"type": "base64", "data": BASE64}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [image]}
    record = chat("Who?")
    record["messages"][1:1] = [
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]
    assert shown(record) == [["Who?", "", "[bytes]", "Ada."]]


def test_the_other_tasks():
    pair = {"prompt": "Who?", "chosen": "Ada.", "rejected": "Bo.", "images": ["a.png"]}
    both = [["[a.png]Who?", "Ada."], ["[a.png]Who?", "Bo."]]
    assert shown(pair, Task.PREFERENCE) == both
    assert shown(pair | {"rejected_images": ["a.png"]}, Task.PREFERENCE) == both
    assert shown({"image": "a.png", "label": False, **QA}, Task.KTO) == both[:1]
    assert shown({"image": "a.png", **QA}, Task.PROMPT) == [["[a.png]Who?"]]
    (reject,) = read(pair | {"rejected_images": ["b.png"]}, Task.PREFERENCE).rejects
    assert "--ignore-field rejected_images" in reject.detail


def test_a_placeholder_stays_text_without_an_image_and_in_an_answer():
    assert shown(chat("What is <image>?", images=[])) == [["What is <image>?", "Ada."]]
    record = {"image": "a.png", "question": "Which tag?", "answer": "<image>"}
    assert shown(record) == [["[a.png]Which tag?", "<image>"]]


def test_a_field_of_another_name_is_read_as_its_reject_suggests():
    record = {"figure": "a.png", **QA}
    assert "--column media=figure" in read(record).rejects[0].detail
    assert shown(record, columns={Role.MEDIA: "figure"}) == [["[a.png]Who?", "Ada."]]
    assert shown({"image": "a.png", **QA}, columns={Role.MEDIA: ""}) == [["Who?", "Ada."]]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (chat("<image><image>", image="a.png"), Reason.IMAGE_COUNT),
        (chat("<image>", images=["a.png", "b.png"]), Reason.IMAGE_COUNT),
        (chat("<image1> <image2>", image="a.png"), Reason.IMAGE_COUNT),
        (chat("<image 2> <image 2>", images=["a.png", "b.png"]), Reason.IMAGE_COUNT),
        (chat("<image 3> <image 1>", images=["a.png", "b.png"]), Reason.IMAGE_COUNT),
        (chat([{"type": "image"}, WHO]), Reason.IMAGE_COUNT),
        (chat([{"type": "image", "url": "a.png"}, WHO], image="b.png"), Reason.IMAGE_COUNT),
        (chat("Who?", image="data:image/png;base64,abcde"), Reason.IMAGE_DAMAGED),
        (chat("<image1>" * 2001, image="a.png"), Reason.RECORD_TOO_LARGE),
        (
            chat([{"type": "image", "url": f"{n}.png"} for n in range(3000)]),
            Reason.RECORD_TOO_LARGE,
        ),
        (chat("Who?", image=7), Reason.INVALID_FIELD),
        (chat(f"{PART}Who?", image="a.png"), Reason.INVALID_TEXT),
        (chat("Who?", image="a.png", audio="a.wav"), Reason.UNSUPPORTED_MEDIA),
        (chat("Who?", image="a.png", screenshot="b.png"), Reason.UNSUPPORTED_MEDIA),
        (chat([{"type": "video", "video": "a.mp4"}, WHO]), Reason.UNSUPPORTED_MEDIA),
        (chat([{"inlineData": {"mimeType": "audio/wav", "data": "AA"}}]), Reason.UNSUPPORTED_MEDIA),
    ],
)
def test_rejects(record, reason):
    assert [it.reason for it in read(record).rejects] == [reason]


def test_a_text_tokenizer_names_the_remedy():
    (reject,) = read({"image": "a.png", **QA}, shaping=Shaping()).rejects
    assert reject.reason is Reason.UNSUPPORTED_MEDIA
    assert "vision model" in reject.detail
