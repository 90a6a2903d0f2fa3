"""Tells a verdict on the answer, such as `is_good` or `reward`, from other booleans and numbers."""

import functools
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from tokenloom.transforms.core.unread import Value, Verdict
from tokenloom.transforms.normalize.unused import words_of

_SCORE = re.compile(
    "(score|reward|rating|star|quality|accuracy|helpfulness|correctness|feedback|verdict)s?"
    "|acc|toxicity"
)
_GOOD = re.compile(
    "good|ok|correct|valid|pass|passed|passes|success|successful|succeeded|solved|resolved|verified"
    "|accepted|approved|helpful|safe|liked|upvoted|thumbs|desirable|preferred|keep|label|kto"
    "|match"
)
_BAD = re.compile(
    "bad|wrong|incorrect|invalid|fail|failed|failure|error|flagged|toxic|toxicity|unsafe|harmful"
    "|spam|hallucinated|hallucination|rejected|deleted|disliked|downvoted|undesirable|down"
)
# These count or name something, or describe the request.
_OTHER = re.compile(
    "id|idx|index|num|count|tokens|option|choice|difficulty|complexity|language|lang|skip"
)
# After a word such as "pass", these make a score of it.
_SHARE = frozenset({"rate", "ratio", "prob", "probability"})
_HAS = re.compile("has|have|uses?|with|contains?|needs?|requires?|enabled?")
# Such a key takes its meaning from the one above it.
_INNER_KEY = re.compile(r"\.(0|value)$")
_YES_NO = {"true": 1, "yes": 1, "false": 0, "no": 0}
# These are verdicts under any name.
_OUTCOMES = {
    **dict.fromkeys(("correct", "good", "pass", "passed", "success", "accepted", "approved"), 1),
    **dict.fromkeys(("incorrect", "wrong", "bad", "fail", "failed", "failure", "rejected"), 0),
    "thumbs_up": 1,
    "thumbs_down": 0,
}
# These are verdicts under the name of a score.
_UP_DOWN = {
    **dict.fromkeys(("up", "positive", "like", "excellent"), 1),
    **dict.fromkeys(("down", "negative", "dislike", "poor", "very_poor"), 0),
}
_LONGEST_VERDICT = 24


def verdict_in(value: Any, path: str) -> Verdict | None:
    """What the field at `path` says of the answer, or None if it is no verdict.

    >>> verdict_in(True, "meta.flagged").worst, verdict_in(0.5, "reward").best
    (Value(merit=0, spelling='true'), Value(merit=0.5, spelling='0.5'))
    >>> verdict_in(0, "trial"), verdict_in(False, "has_image")
    (None, None)
    """
    kind = _kind_by_name(path)
    if kind is None:
        return None
    if isinstance(value, str):
        if len(value) > _LONGEST_VERDICT:
            return None
        word = "_".join(words_of(value)) if value.strip()[-1:].isalpha() else ""
        outcome = _OUTCOMES.get(word, _UP_DOWN.get(word) if kind == "score" else None)
        if outcome is not None:
            found = Value(outcome, json.dumps(value))
            return Verdict("flag", found, found, () if outcome else (found.spelling,))
        number, is_boolean = _YES_NO.get(word), word in _YES_NO
    else:
        number, is_boolean = int(value is True), isinstance(value, bool)
    if not is_boolean and (kind == "switch" or (number := _as_number(value)) is None):
        return None
    assert number is not None
    merit = number if kind not in ("bad", "penalty") else 1 - number
    found = Value(merit, json.dumps(value, default=str))
    if kind == "switch":
        return Verdict("switch", found, found)
    if is_boolean or kind in ("good", "bad"):
        return Verdict("flag", found, found)
    return Verdict("score" if kind == "score" else "penalty", found, found)


def is_one_value(items: Sequence[Any]) -> bool:
    """Whether a list has one verdict for each of its samples, and all agree."""
    return bool(items) and isinstance(items[0], int | float) and all(it == items[0] for it in items)


def is_named_as_a_verdict(path: str) -> bool:
    return _kind_by_name(path) not in (None, "switch")


def _as_number(value: Any) -> Any:
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


@functools.lru_cache(maxsize=4096)
def _kind_by_name(path: str) -> str | None:
    words = words_of(_INNER_KEY.sub("", path).rpartition(".")[2])
    if not words or any(map(_OTHER.fullmatch, words)):
        return None
    if words[-1] in ("answer", "answers") and words[0] != "is":
        return None
    is_bad = any(map(_BAD.fullmatch, words)) != ("not" in words or "no" in words)
    is_judging = any(_BAD.fullmatch(word) or _GOOD.fullmatch(word) for word in words)
    if any(map(_SCORE.fullmatch, words)) or (is_judging and words[-1] in _SHARE):
        return "penalty" if is_bad else "score"
    if is_judging:
        return "bad" if is_bad else "good"
    return None if _HAS.fullmatch(words[0]) or "[]" in path or path.endswith(".0") else "switch"


def condition_for(verdict: Verdict) -> str | None:
    """The test that the good answers pass, after the field's name. None if no answer is bad.

    >>> condition_for(Verdict("score", Value(0, "0"), Value(1, "1")))
    '| float > 0.5'
    """
    worst, best = verdict.worst.merit, verdict.best.merit
    if (is_flag := verdict.kind == "flag") or verdict.kind == "switch":
        if len(verdict.failures) > 1:
            return f"not in [{', '.join(verdict.failures)}]"
        is_telling = (worst, best) in ((0, 1), (-1, 1)) or (worst == best == 0 and is_flag)
        return f"!= {verdict.worst.spelling}" if is_telling else None
    # A penalty such as a toxicity is mostly a probability, and a low one is no fault.
    if worst == best > 0 or (verdict.kind == "penalty" and worst > 0.5):
        return None
    middle = (worst + best) / 2
    return f"| float > {middle:g}" if verdict.kind == "score" else f"| float < {1 - middle:g}"
