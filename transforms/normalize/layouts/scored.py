"""A prompt of any kind with scored {"completions": [...]}: pairs of them, or for sft the best"""

import math
import re
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from tokenloom.transforms.core.choices import Pairs, Role, Task
from tokenloom.transforms.core.records import Completion, Conversation, Ranking, Record
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import read_prompt
from tokenloom.transforms.normalize.layout import Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.layouts import preference, prompt_completion
from tokenloom.transforms.normalize.layouts.instruction import OUTPUT, read_history, read_request
from tokenloom.transforms.normalize.layouts.sides import Side
from tokenloom.transforms.normalize.messages import holds_messages, read_messages
from tokenloom.transforms.normalize.values import (
    as_list,
    fold,
    folded_keys,
    is_missing,
    listed,
    quoted,
    take,
    unpacked,
)

_CANDIDATES: Names = {
    Role.CANDIDATES: ("completions", "responses", "candidates", "generations", "answers", "outputs")
}
_SCORES: Names = {Role.SCORES: ("scores", "ratings", "rewards", "ranks")}
# The last two are UltraFeedback's.
_SCORE_KEYS = ("score", "rating", "reward", "rank", "overall_score", "fine_grained_score")
_TEXT_KEYS = (
    *("text", "response", "content", "completion", "answer", "output", "generation", "value"),
    *("message", "messages"),
)
_LISTED_SCORE = re.compile(r"""[^\s,\[\]'"]+""")
_NO_SCORE = ("n/a", "none", "null", "nan")
# Their pairs grow as the square.
_MOST_CANDIDATES_FOR_ALL_PAIRS = 64
# The scores that a ready-made pair may have, for `--min-margin`.
PAIR_SCORES = tuple(
    (pattern.format("chosen", key), pattern.format("rejected", key))
    for key in ("score", "rating", "reward")
    for pattern in ("{0}_{1}", "{1}_{0}")
)


class _Candidate(NamedTuple):
    answer: Side
    # Higher is better.
    score: float


def read_score(value: Any, path: str) -> float | None:
    """
    >>> [read_score(value, "score") for value in (4, " 4.5", True, "N/A")]
    [4.0, 4.5, 1.0, None]
    """
    if is_missing(value) or str(value).strip().lower() in _NO_SCORE:
        return None
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        detail = f"{quoted(path)} is {quoted(value)}, and must be a number."
        raise Rejected(Reason.INVALID_FIELD, detail) from None


def _is_scored(record: Raw, fields: Fields) -> bool:
    """Whether the candidates have scores, and the record has no answer of its own."""
    if fields.reading.task is Task.PREFERENCE:
        return True
    own_answers = (value for key, value in record.items() if fold(key) in OUTPUT[Role.OUTPUT])
    if fields.reading.task is Task.SFT and not all(map(is_missing, own_answers)):
        return False
    items = unpacked(record[fields.candidates])
    objects = [it for it in (items if isinstance(items, list) else [items]) if isinstance(it, dict)]
    has_list = fields.scores and not is_missing(record[fields.scores])
    if not (has_list or _score_key(list(map(folded_keys, objects)))):
        return False
    if not fields.messages:
        return True
    try:
        chat = read_messages(record[fields.messages], fields.messages, fields.reading)
    except Rejected:
        return True
    return not chat.messages or chat.messages[-1]["role"] != "assistant"


def _score_key(objects: list[Raw]) -> str | None:
    """The one key that the candidates are ranked by, since two scales do not compare."""
    return next((key for key in _SCORE_KEYS if any(key in each for each in objects)), None)


def _read_candidates(record: Raw, fields: Fields, least: int) -> list[_Candidate]:
    field = fields.candidates
    given = [] if is_missing(record[field]) else as_list(record[field], field)
    items = [folded_keys(it) if isinstance(it, dict) else {"text": it} for it in given]
    scores = _take_scores(items, record, fields)
    candidates = []
    for item, score in zip(items, scores, strict=True):
        answer, path = _take_answer(item, fields)
        if score is None or is_missing(answer):
            fields.reading.counted.add("skipped_candidates")
        else:
            candidates.append(_Candidate(Side(answer, path), score))
    if len(candidates) < least:
        too_few = "fewer than two candidates" if least > 1 else "no candidate"
        detail = f"{quoted(field)} has {too_few} with a score and a text "
        detail += f"under one of {listed(_TEXT_KEYS[:4])}."
        raise Rejected(Reason.MISSING_FIELD, detail)
    return candidates


def _take_scores(items: list[Raw], record: Raw, fields: Fields) -> list[float | None]:
    if fields.scores and not is_missing(record[fields.scores]):
        path, values = fields.scores, _as_scores(record[fields.scores], fields.scores)
        key = path.lower().removesuffix("s")
        if len(values) != len(items):
            detail = f"{quoted(fields.candidates)} has {len(items)} items, and {quoted(path)} has"
            raise Rejected(Reason.INVALID_FIELD, f"{detail} {len(values)}.")
    elif key := _score_key(items) or "":
        path, values = f"{fields.candidates}[].{key}", [item.pop(key, None) for item in items]
    elif items:
        raise Rejected(
            Reason.MISSING_FIELD,
            f"The items of {quoted(fields.candidates)} have none of {listed(_SCORE_KEYS[:4])}. "
            "If a list beside them has the scores, name it with --column scores=FIELD.",
        )
    else:
        return []
    scores = [read_score(value, path) for value in values]
    return [-score if score is not None and key == "rank" else score for score in scores]


def _as_scores(value: Any, field: str) -> list[Any]:
    """The items of a list of scores, also as NumPy or Python prints it into a CSV cell.

    >>> _as_scores("[4.5 3.  nan]", "scores"), _as_scores("[None, '2']", "scores")
    (['4.5', '3.', 'nan'], ['None', '2'])
    """
    return _LISTED_SCORE.findall(value) if isinstance(value, str) else as_list(value, field)


def _take_answer(item: Raw, fields: Fields) -> tuple[Any, str]:
    """Its text or its messages, and their path."""
    field = fields.candidates
    if "role" in item or "from" in item:
        return item, field
    key, answer = take(item, *_TEXT_KEYS)
    fields.reading.unused.add_leftovers(item, f"{field}[]")
    return answer, f"{field}[].{key}"


def _pairs_of(candidates: list[_Candidate], fields: Fields) -> list[tuple[_Candidate, _Candidate]]:
    """Each with the better one first. Of equal scores, the earlier candidate is taken."""
    shaping = fields.reading.shaping
    if shaping.pairs is Pairs.BEST_WORST:
        pairs = [(max(candidates, key=_score_of), min(candidates, key=_score_of))]
    elif len(candidates) > _MOST_CANDIDATES_FOR_ALL_PAIRS:
        raise Rejected(
            Reason.RECORD_TOO_LARGE,
            f"{quoted(fields.candidates)} has {len(candidates)} candidates, and --pairs all takes "
            f"up to {_MOST_CANDIDATES_FOR_ALL_PAIRS}. Use --pairs best_worst.",
        )
    else:
        pairs = [(a, b) if a.score > b.score else (b, a) for a, b in combinations(candidates, 2)]
    pairs = [(a, b) for a, b in pairs if _is_clear(a.score - b.score, shaping.min_margin)]
    if not pairs:
        raise _too_close(quoted(fields.candidates), shaping.min_margin)
    # If no others are left, the tokenizer rejects the record as an identical pair.
    return [(a, b) for a, b in pairs if a.answer.value != b.answer.value] or pairs[:1]


def _score_of(candidate: _Candidate) -> float:
    return candidate.score


def _is_clear(margin: float, least: float) -> bool:
    """
    >>> _is_clear(0.3 - 0.1, 0.2), _is_clear(0.1, 0.2), _is_clear(0, 0)
    (True, False, False)
    """
    return margin > 0 and (margin >= least or math.isclose(margin, least))


def _too_close(where: str, least: float) -> Rejected:
    why = f"closer than --min-margin {least:g}" if least else "all equal"
    return Rejected(Reason.FILTERED, f"The scores in {where} are {why}.")


def check_margin(record: Raw, fields: Fields) -> None:
    """Applies `--min-margin` to a record that is a pair already."""
    keys, least = folded_keys(record), fields.reading.shaping.min_margin
    for names in PAIR_SCORES:
        chosen, rejected = (read_score(keys.get(name), name) for name in names)
        if chosen is not None and rejected is not None:
            if not _is_clear(chosen - rejected, least):
                raise _too_close(listed(names), least)
            return
    fields.reading.counted.add("min_margin_not_applied")


def _best_answer(record: Raw, fields: Fields) -> Completion | Conversation:
    """The prompt with its best candidate, for sft. Of equal scores, the earlier one is taken."""
    best = max(_read_candidates(record, fields, least=1), key=_score_of).answer
    record = record | {best.field: best.value}
    fields = replace(fields, completion=best.field)
    if fields.prompt:
        return prompt_completion.build(record, fields)
    field = fields.messages or fields.instruction
    if fields.messages:
        prompt = read_messages(record[field], field, fields.reading).messages
    elif holds_messages(record[field]) and not fields.input:
        prompt = read_prompt(record[field], field, fields.reading)
    else:
        prompt = [read_request(record, fields)]
    prompt = read_history(record, fields).messages + prompt
    return prompt_completion.answered(prompt, field, record, fields)


def _scored(kind: preference.PromptKind) -> Layout:
    def build(record: Raw, fields: Fields) -> Record:
        if fields.reading.task is Task.SFT:
            return _best_answer(record, fields)
        pairs = tuple(
            kind.build_pair(record, fields, better.answer, worse.answer)
            for better, worse in _pairs_of(_read_candidates(record, fields, least=2), fields)
        )
        return Ranking(pairs) if fields.reading.shaping.pairs is Pairs.ALL else pairs[0]

    def fits(record: Raw, fields: Fields) -> bool:
        return (not kind.fits or kind.fits(record, fields)) and _is_scored(record, fields)

    required, optional = {**kind.required, **_CANDIDATES}, {**kind.optional, **_SCORES}
    return Layout((Task.PREFERENCE, Task.SFT), required, optional, build, fits=fits)


LAYOUTS = tuple(map(_scored, preference.PROMPTS))
