"""Keys that are not read: their report, media among them, and `--ignore-field`."""

import shlex

import pytest

from tests.transforms.normalize.reading import (
    ASK,
    BRIEF,
    PLUM,
    normalized,
    read,
    reject,
    stored_forms,
)
from tokenloom.transforms.core.choices import Role
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rules import Shaping
from tokenloom.transforms.normalize import is_read

CHAT = {"messages": [ASK, PLUM]}
TEXT = {"type": "text", "text": ASK["content"]}
CALL = {"function": {"name": "f", "arguments": {"weight": 2, "image": "a.png"}, "bar": 1}, "x": 1}
NOISY = {
    "id": 1,
    "meta": {"by": "Ada", "steps": [{"loss_weight": 0}]},
    "system_prompt": "Other.",
    "messages": [
        BRIEF | {"content": [{"type": "text", "text": "Be brief.", "foo": 1}]},
        ASK | {"content": [TEXT], "mask": 0},
        PLUM | {"content": [TEXT], "tool_calls": [CALL], "info": {"trainMask": 1, "n": 1}},
    ],
}
PATHS = {
    *("id", "meta", "meta.steps[].loss_weight", "system_prompt", "messages[].content[].foo"),
    *("messages[].mask", "messages[].info", "messages[].info.trainMask"),
    *("messages[].tool_calls[].x", "messages[].tool_calls[].function.bar"),
}


def test_every_unread_key_is_named_by_its_path():
    assert normalized(NOISY).unused_fields == PATHS


def test_a_reported_path_can_be_ignored_in_any_store():
    for record in stored_forms(NOISY):
        found = normalized(record, shaping=Shaping(ignored_fields=tuple(PATHS)))
        assert (found.values, found.unused_fields) == ([read(NOISY)], set())


def test_an_ignored_field_is_not_read():
    record = {"messages": [ASK, PLUM | {"loss": 0.37}], "label": False, "System": "Hi."}
    shaping = Shaping(ignored_fields=("messages[].loss", "label", "system"))
    assert read(record, shaping=shaping) == Conversation([ASK, PLUM])
    assert record["messages"][1]["loss"] == 0.37


def test_fields_that_an_expression_reads_are_not_unused():
    record = CHAT | {"id": 1, "meta": {"weight": 1}}
    assert normalized(record, shaping=Shaping(used_fields=("meta",))).unused_fields == {"id"}


def test_a_system_field_beside_a_string_prompt_is_unused():
    found = normalized({"prompt": "A:", "completion": "b", "system": "Be brief."})
    assert (found.unused_fields, found.counters) == ({"system"}, {"string_prompts": 1})


def test_keys_that_are_data_are_bounded_and_hide_no_mark():
    records = [{f"k{n}": 1, "messages": [ASK, PLUM | {f"u{n}": 1}]} for n in range(1100)]
    found = normalized(*records, {"messages": [ASK, PLUM | {"loss_note": 1}]}).unused_fields
    assert len(found) == 203
    assert found >= {"k0", "*", "messages[].u0", "messages[].*", "messages[].loss_note"}


@pytest.mark.parametrize(
    "more",
    [
        {"image_path": "plum.png"},
        {"imageUrls": ["https://example.com/1"]},
        {"img": "1"},
        {"audio_file": "a"},
        {"video_id": 7},
        {"image": {"bytes": b"\x89PNG", "path": None}},
        {"file_name": "my plum.JPG"},
        {"url": "https://example.com/a.mp3?x=1"},
        {"attachments": [{"mime_type": "image/png"}]},
        {"source": "coco/1.png"},
        {"given": ["https://example.com/a.WAV?x=1"]},
        {"given": "['a.png', 'b.png']"},
        {"blob": "data:image/png;base64," + "A" * 5000},
        {"metadata": {"origin": "plum.jpg"}},
        {"messages": [ASK | {"shown": "plum.jpg"}, PLUM]},
        {"metadata": {"inputs": [{"photo": "plum"}]}},
        {"messages": [ASK | {"image_path": "a"}, PLUM]},
        {"messages": [ASK | {"extra": {"audio": "a"}}, PLUM]},
        {"messages": [ASK | {"content": [TEXT | {"image_url": "a"}]}, PLUM]},
        {"messages": [ASK | {"content": [TEXT, {"type": "image", "source": {}}]}, PLUM]},
        {"messages": [ASK | {"content": [TEXT, {"type": "input_audio", "input_audio": 1}]}, PLUM]},
        {"messages": [{"parts": [{"text": TEXT["text"]}, {"inlineData": {"data": "a"}}]}, PLUM]},
    ],
)
def test_media_rejects_a_chat_until_the_remedy_is_followed(more):
    found = reject(CHAT | more)
    assert found.reason == "unsupported_media"
    path = shlex.split(found.detail.partition("--ignore-field ")[2])[0].removesuffix(",")
    assert read(CHAT | more, shaping=Shaping(ignored_fields=(path,))) == Conversation([ASK, PLUM])


@pytest.mark.parametrize(
    "more",
    [
        {"images": [], "audio": None, "image_path": "", "videos": "[]"},
        {"image": {"bytes": None, "path": None}},
        {"has_image": False, "num_images": 0, "image_caption": "A plum."},
        {"voice": "formal", "file": "plum.py", "url": "https://example.com/", "topic": "png"},
        {"title": "How to open a.png", "origin": "https://example.com/?q=a.png", "id": "a.pngs"},
    ],
)
def test_what_only_sounds_like_media_is_let_through(more):
    assert read(CHAT | more) == Conversation([ASK, PLUM])


def test_media_inside_a_tools_result_is_rejected():
    result = {"type": "tool_result", "content": [TEXT, {"type": "image", "source": {}}]}
    assert reject({"messages": [ASK | {"content": [result]}, PLUM]}).reason == "unsupported_media"


@pytest.mark.parametrize("base", [CHAT, {"text": "a"}, {"question": "a", "answer": "b"}])
def test_the_bytes_or_numbers_of_a_field_that_is_not_read_never_matter(base):
    names = (
        "id source weight score role file image replies enable_thinking Output rejected_response"
    )
    values = None, b"Name a fruit.", [0, 1], [0], [[0.5]]
    unread = [name for name in names.split() if not is_read(name, {})]
    assert unread == ["id", "source", "weight"]
    for name in unread:
        first, *others = (normalized(base | {name: value}) for value in values)
        assert others == [first] * len(others)


def test_options_decide_which_fields_are_read():
    assert is_read("meta", {}, is_telling=True)
    assert is_read("Frage", {Role.INSTRUCTION: "frage"})
    assert is_read("score", {}, Shaping(where="score > 1"))
    assert not is_read("image", {Role.MEDIA: ""})
    assert not is_read("image", {}, Shaping(ignored_fields=("image",)), is_telling=True)
