"""The keys that no layout reads. Each is reported, and one that names media rejects its record.

A path such as `messages[].content[].foo` names a key, both here and in `--ignore-field`.
"""

import functools
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.values import is_missing, quoted, snake_case, unpacked

# Keys can be data, such as ids. Past this many under one parent, "*" stands for the rest.
_MOST_KEYS = 100
_MOST_PATHS = 1000
_LONGEST_KEY = 100

_WORD = re.compile(r"[^\W\d_]+")
_ABOUT_TRAINING = re.compile(r"(un|no|is|do)?(loss|mask|weight|train|reject)\w*|\w+(mask|weight)s?")
_MEDIUM = "image|img|picture|pic|photo|screenshot|audio|wav|video|pixel"
_LOCATOR = "path|url|uri|file|filename|filepath|link|src"
_QUALIFIER = "name|id|data|byte|base|b|list|value|input|output|ref|source|query|question|raw"
_MEDIA_NAME = re.compile(rf"({_MEDIUM})({_LOCATOR}|name|id|data)?s?")
_MEDIA_NAME_PART = re.compile(rf"{_MEDIA_NAME.pattern}|({_LOCATOR}|{_QUALIFIER})s?")
# Under such a name, only the value tells: "voice" may be "formal", or "ada.wav".
_MAY_NAME_MEDIA = re.compile(
    rf"{_MEDIA_NAME.pattern}|({_LOCATOR}|media|attachment|asset|sound|speech|voice|recording"
    r"|music|clip|frame|figure|fig|diagram|chart|scan|thumbnail|visual|mime|mimetype)s?"
)
_SUFFIX = (
    r"\.(png|jpe?g|gif|webp|bmp|tiff?|heic|svg|wav|mp3|flac|ogg|opus|m4a|aac|mp4|mov|avi|mkv|webm)"
)
_MEDIA_VALUE = re.compile(
    rf"\A(data:)?(image|audio|video)/[\w+-]+(;|\Z)|{_SUFFIX}(\?\S*|['\"].*)?\Z", re.IGNORECASE
)
# Under any other name the whole value must be an address, or a list of them in a table's cell.
_MEDIA_ADDRESS = re.compile(
    rf"data:(image|audio|video)/|\[?[^\s?]+{_SUFFIX}(\?\S*)?(\Z|['\"][\],\s])", re.IGNORECASE
)
_LONGEST_ADDRESS = 2048
_NO_MEDIA = frozenset({"[]", "{}", "none", "null", "nan", "false", "0"})


class UnusedFields:
    """Collects the paths of unread keys over the records of one unit."""

    def __init__(self, used_elsewhere: Collection[str] = ()) -> None:
        self.paths: set[str] = set()
        # Of the current record: the fields that its layout passed over, and the deeper keys.
        self.fields: list[str] = []
        self.leftovers: list[tuple[str, Any]] = []
        self._used_elsewhere = {*used_elsewhere, *(it.partition(".")[0] for it in used_elsewhere)}
        self._counts: Counter[tuple[str, bool]] = Counter()

    def add(self, key: str, parent: str = "") -> None:
        path = _path(parent, key[:_LONGEST_KEY])
        if not parent:
            self.fields.append(key)
        if path in self.paths or (not parent and self._is_used(key)):
            return
        # Harmless keys must not crowd out one that deserves a warning.
        group = parent, may_change_training(key)
        is_full = len(self.paths) >= _MOST_PATHS * (1 + group[1])
        if is_full or self._counts[group] >= _MOST_KEYS:
            self.paths.add("*" if is_full else _path(parent, "*"))
        else:
            self._counts[group] += 1
            self.paths.add(path)

    def add_leftovers(self, keys: Mapping[str, Any], parent: str) -> None:
        """What remains of a message, a part or a call once its known keys are taken."""
        for key, value in keys.items():
            if not is_missing(value):
                check_not_media(key, value, parent)
                self.add(key, parent)
                self.leftovers.append((_path(parent, key[:_LONGEST_KEY]), value))
                if isinstance(value, dict | list):
                    self.look_inside(value, _path(parent, key))

    def look_inside(self, value: Any, path: str, allows_media: bool = False) -> None:
        """Searches an unread value for media, and for keys named like settings of training."""
        if isinstance(value, list):
            if value and isinstance(value[0], dict | list):
                for item in value:
                    self.look_inside(item, f"{path}[]", allows_media)
        elif isinstance(value, dict):
            for key, item in value.items():
                if not allows_media:
                    check_not_media(str(key), item, path)
                if may_change_training(key) and item is not None and not self._is_used(path):
                    self.add(str(key), path)
                if isinstance(item, dict | list):
                    self.look_inside(item, f"{path}.{key}", allows_media)

    def _is_used(self, path: str) -> bool:
        return not self._used_elsewhere.isdisjoint(
            (path, path.partition(".")[0].removesuffix("[]"))
        )


def _path(parent: str, key: str) -> str:
    return f"{parent}.{key}" if parent else key


def words_of(name: object) -> list[str]:
    """
    >>> words_of("imageUrl_2")
    ['image', 'url']
    """
    return _WORD.findall(snake_case(name))


@functools.lru_cache(maxsize=4096)
def may_change_training(path: object) -> bool:
    """Whether its last key has a word such as "loss" or "train". "constraint" has none.

    >>> paths = "messages[].lossScale", "sample_weight", "constraint", "training.id"
    >>> [may_change_training(path) for path in paths]
    [True, True, False, False]
    """
    words = words_of(str(path).rpartition(".")[2])
    # OpenAI's usage counts "rejected_prediction_tokens".
    return words[-2:] != ["prediction", "tokens"] and any(map(_ABOUT_TRAINING.fullmatch, words))


@functools.lru_cache(maxsize=4096)
def may_name_media(key: object) -> bool:
    return any(map(_MAY_NAME_MEDIA.fullmatch, words_of(key)))


def names_media(key: object) -> bool:
    """Whether the name alone says that the field holds media.

    >>> [names_media(key) for key in ("images", "meta.audio_path", "image_caption", "path")]
    [True, True, False, False]
    """
    words = words_of(str(key).rpartition(".")[2])
    return any(map(_MEDIA_NAME.fullmatch, words)) and all(map(_MEDIA_NAME_PART.fullmatch, words))


def check_not_media(key: str, value: Any, parent: str = "") -> None:
    if holds_media(value, names_media(key)) if may_name_media(key) else is_media_address(value):
        raise media_reject(key, parent)


def is_media_address(value: Any) -> bool:
    """
    >>> [is_media_address(it) for it in ("a/b.png", ["b.wav"], "['a.png']", "Draw b.png")]
    [True, True, True, False]
    """
    if isinstance(value, list):
        return any(map(is_media_address, value))
    return isinstance(value, str) and _MEDIA_ADDRESS.match(value, 0, _LONGEST_ADDRESS) is not None


def holds_media(value: Any, by_name: bool) -> bool:
    """Whether a value is or names a media file.

    With `by_name`, the key has said that it would, so anything but an empty value does.
    """
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return any(holds_media(item, by_name) for item in items)
    if is_missing(value):
        return False
    start = str(value[:_LONGEST_ADDRESS] if isinstance(value, str | bytes) else value).strip()
    if by_name:
        return start.lower() not in _NO_MEDIA
    return isinstance(value, bytes) or _MEDIA_VALUE.search(start) is not None


def media_reject(key: str, parent: str = "") -> Rejected:
    path = _path(parent, key)
    remedy = ignore_flag(path) + ("" if parent else ", or for every field add --column media=")
    is_usual = parent or names_media(key)
    naming = "" if is_usual else f" and --column media={shlex.quote(printable(key[:200]))}"
    return Rejected(
        Reason.UNSUPPORTED_MEDIA,
        f"{quoted(path)} holds media that this run cannot take. A chat's images need a vision "
        f"model as --tokenizer{naming}; audio and video are not supported. "
        f"If the text stands without it, add {remedy}",
    )


def ignore_flag(path: str) -> str:
    return f"--ignore-field {shlex.quote(printable(path[:200]))}"


def without(record: dict[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """A copy without the keys at `paths`. A path that ends in a part's type removes such parts.

    >>> without({"id": 1, "turns": [{"text": "Hi.", "note": 0}]}, ["id", "turns[].note"])
    {'turns': [{'text': 'Hi.'}]}
    """
    for path in paths:
        record = _without(record, snake_case(path).replace("[]", ""))
    return record


def _without(value: Any, path: str) -> Any:
    if isinstance(value, list):
        first, _, rest = path.partition(".")
        path = rest if first.isdecimal() and rest else path
        return [_without(item, path) for item in value if not _is_part(item, path)]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        name = snake_case(key)
        if path.startswith(f"{name}."):
            structure = unpacked(item)
            stripped = _without(structure, path[len(name) + 1 :])
            # Text that only looks like JSON stays text.
            kept[key] = item if stripped == structure else stripped
        elif name != path:
            kept[key] = item
    return kept


def _is_part(item: Any, kind: str) -> bool:
    if not isinstance(item, dict):
        return False
    filled = [snake_case(key) for key, value in item.items() if value is not None]
    return snake_case(str(item.get("type"))) == kind or filled == [kind]
