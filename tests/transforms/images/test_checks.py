"""Whole images give their upright size, and anything else a reject. Files stay inside the root."""

import io
import os
import random
import struct
import zlib

import pytest
from PIL import Image as Picture

from tests.vision import picture
from tokenloom.transforms.core.media import PART, Image
from tokenloom.transforms.core.records import Conversation, Records
from tokenloom.transforms.core.rejects import Reason, Reject, Rejected
from tokenloom.transforms.images import files
from tokenloom.transforms.images.checks import checked_size, upright
from tokenloom.transforms.images.files import ImageFiles, pieces
from tokenloom.transforms.storage import Storage

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]


def chat_about(*names):
    media = [Image(name) for name in names]
    return Conversation([{"role": "user", "content": PART * len(names), "media": media}])


def load(source, name):
    return source.load(chat_about(name)).messages[0]["media"][0]


def refusal(data):
    with pytest.raises(Rejected) as raised:
        checked_size("a.png", data)
    assert raised.value.reason is Reason.IMAGE_DAMAGED
    return raised.value.detail


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_the_sides(format, orientation):
    exif = Picture.Exif()
    exif[0x0112] = orientation
    data = picture(90, 40, format=format, exif=exif)
    assert (
        checked_size("", data) == upright(data).size == ((40, 90) if orientation > 4 else (90, 40))
    )


def test_the_real_portraits_stand_upright(samples):
    sizes = {checked_size("", it.read_bytes()) for it in (samples / "images/exif").iterdir()}
    assert len(sizes) == 1
    assert all(width < height for width, height in sizes)


@pytest.mark.parametrize("format", [*FORMATS, "progressive"])
def test_a_file_that_is_cut_anywhere_is_damaged(format):
    noise = Picture.frombytes("RGB", (64, 48), random.Random(0).randbytes(64 * 48 * 3))
    saving = (
        {"format": "JPEG", "progressive": True} if format == "progressive" else {"format": format}
    )
    noise.save(file := io.BytesIO(), **saving)
    data = file.getvalue()
    assert checked_size("", data) == (64, 48)
    for size in [0, *random.Random(1).sample(range(len(data) - 32), 25)]:
        assert '"a.png"' in refusal(data[:size])


def test_what_is_no_image_names_the_formats():
    assert "JPEG, PNG" in refusal(b"<html>Not found</html>")
    assert "JPEG, PNG" in refusal(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")


@pytest.mark.parametrize("side", [9_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(picture(8, 8))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert "89,478,485 pixels" in refusal(bytes(data))


def test_no_name_leads_out_of_the_root(tmp_path):
    root, secret = tmp_path / "data", tmp_path / "data-private" / "secret.png"
    for file in (root / "deep/a.png", secret):
        file.parent.mkdir(parents=True)
        file.write_bytes(file.name.encode())
    (root / "link.png").symlink_to(secret)
    (root / "folder").symlink_to(secret.parent)
    (root / "inner.png").symlink_to("deep/a.png")
    source = ImageFiles(Storage(), str(root))

    for name in ("deep/a.png", "deep/../deep/a.png", "inner.png", f"file://{root}/deep/a.png"):
        assert load(source, name).data == b"a.png"
    outside = ["../data-private/secret.png", str(secret), f"file://{secret}", "link.png"]
    for name in [*outside, "folder/secret.png", "memory://secret.png", f"zip://a::{secret}"]:
        image = load(source, name)
        assert (image.data, image.fault[0]) == (None, Reason.IMAGE_MISSING)
        assert "outside the image root" in image.fault[1]


def test_what_is_no_file_is_missing(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "folder.png").mkdir()
    (tmp_path / "loop.png").symlink_to("loop.png")
    for name in ("none.png", "pipe.png", "folder.png", "loop.png", "a\0.png", "a" * 5000):
        assert load(ImageFiles(Storage(), str(tmp_path)), name).fault[0] is Reason.IMAGE_MISSING


def test_the_limits_on_bytes(tmp_path, monkeypatch):
    for name, size in {"huge": 65 << 20, "a": 60, "b": 60}.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    source = ImageFiles(Storage(), str(tmp_path))
    assert "64 MiB" in load(source, "huge").fault[1]
    monkeypatch.setattr(files, "MOST_BYTES_IN_A_RECORD", 100)
    first, second = source.load(chat_about("a", "b")).messages[0]["media"]
    assert (first.fault, second.fault[0]) == (None, Reason.RECORD_TOO_LARGE)


def test_pieces_hold_every_record_once_and_their_keys_follow_the_bytes(tmp_path):
    for number in range(10):
        (tmp_path / str(number)).write_bytes(bytes([number]) * 40)
    reject = Reject(99, Reason.INVALID_JSON, "")
    records = Records([chat_about(str(it)) for it in range(10)], list(range(1, 11)), [reject])

    def cut():
        return list(pieces("unit", records, lambda _: ImageFiles(Storage(), str(tmp_path)), 100))

    before = cut()
    assert [it.lines for *_, it in before] == [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10]]
    assert [it.rejects for *_, it in before] == [[reject], [], [], []]
    (tmp_path / "4").write_bytes(b"x" * 40)
    assert [old[0] == new[0] for old, new in zip(before, cut(), strict=True)] == [1, 0, 1, 1]
