"""Decodes an image far enough to know that it is whole, and finds its size once it is upright."""

import io
from typing import TYPE_CHECKING, Any

from tokenloom.transforms.core.errors import TokenloomError, printable
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.storage import redact

if TYPE_CHECKING:
    import PIL.Image

# Pillow warns of a decompression bomb above this, so a trainer would too.
MOST_PIXELS = 89_478_485
MOST_BYTES = 64 << 20
MOST_BYTES_IN_A_RECORD = 256 << 20
MISSING_PACKAGES = 'Images need more packages. Install tokenloom with its "images" extra.'
# Pillow knows more, but hands some of those to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_ORIENTATION = 0x0112
_ON_ITS_SIDE = (5, 6, 7, 8)
# The chunks in which a PNG can state an orientation.
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp", b"tEXtexif")


def image_reject(reason: Reason, name: str, problem: str) -> Rejected:
    subject = f'The image "{printable(redact(name)[:200])}"' if name else "An image in the record"
    return Rejected(reason, f"{subject} {problem}")


def too_large(name: str) -> Rejected:
    problem = f"is larger than the limit of {MOST_BYTES >> 20} MiB. Scale it down."
    return image_reject(Reason.IMAGE_DAMAGED, name, problem)


def too_large_together() -> Rejected:
    detail = f"Its images have over {MOST_BYTES_IN_A_RECORD >> 20} MiB together. Scale them down."
    return Rejected(Reason.RECORD_TOO_LARGE, detail)


def checked_size(name: str, data: bytes) -> tuple[int, int]:
    """The width and the height. Raises `Rejected` unless the image is whole."""
    pillow = _pillow()
    if len(data) > MOST_BYTES:
        raise too_large(name)
    try:
        return _whole_size(data)
    except pillow.DecompressionBombError:
        problem = f"has more than the limit of {MOST_PIXELS:,} pixels. Scale it down."
    except pillow.UnidentifiedImageError:
        problem = f"is in none of the formats {', '.join(_FORMATS)}. Replace or convert the file."
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has its own errors for bad bytes.
        cause = printable(str(error)[:100]) or type(error).__name__
        problem = f"is damaged or cut off ({cause}). Replace the file."
    raise image_reject(Reason.IMAGE_DAMAGED, name, problem)


def upright(data: bytes) -> "PIL.Image.Image":
    """The picture in RGB, turned by its EXIF orientation, as transformers loads it."""
    from PIL import ImageOps

    return ImageOps.exif_transpose(_open(data)).convert("RGB")


def header_size(data: bytes) -> tuple[int, int]:
    """The upright width and height of an image that is known to be whole."""
    return _turned(_open(data), data)


def thumbnail(data: bytes, side: int) -> bytes:
    """A JPEG that fits a square."""
    picture = upright(data)
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _pillow() -> Any:
    try:
        import PIL.Image
    except ImportError:
        raise TokenloomError(MISSING_PACKAGES) from None
    return PIL.Image


def _open(data: bytes) -> "PIL.Image.Image":
    picture: PIL.Image.Image = _pillow().open(io.BytesIO(data), formats=_FORMATS)
    if picture.width * picture.height > MOST_PIXELS:
        raise _pillow().DecompressionBombError
    return picture


def _whole_size(data: bytes) -> tuple[int, int]:
    picture = _open(data)
    if picture.format == "PNG":
        # Checks every chunk's CRC, and leaves the picture unusable.
        picture.verify()
        return header_size(data)
    size = _turned(picture, data)
    # A JPEG is then decoded in grey at an eighth of its size, which still reads every block.
    picture.draft("L", (1, 1))
    picture.load()
    return size


def _turned(picture: "PIL.Image.Image", data: bytes) -> tuple[int, int]:
    width, height = picture.size
    # Pillow turns a TIFF itself, and decodes all of a PNG that is asked for its EXIF.
    is_upright = picture.format == "TIFF" or (
        picture.format == "PNG" and not any(name in data for name in _PNG_METADATA)
    )
    if not is_upright and picture.getexif().get(_ORIENTATION) in _ON_ITS_SIDE:
        return height, width
    return width, height
