"""The warnings about fields that no layout read."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tokenloom.pipeline import terminal
from tokenloom.transforms.core.notices import Notice, warning
from tokenloom.transforms.core.unread import Unread, UnreadText, Verdict, is_within
from tokenloom.transforms.normalize import may_change_training
from tokenloom.transforms.normalize.remedies import where_flag
from tokenloom.transforms.normalize.unused import ignore_flag
from tokenloom.transforms.normalize.values import listed, quoted
from tokenloom.transforms.normalize.verdicts import condition_for

_ABOUT_THE_SYSTEM = re.compile(r"system(_?(prompt|message|instruction)s?)?", re.IGNORECASE)
# On a turn these can say whether it is trained. Elsewhere they are a data set's own notes.
_CONTROL_ON_A_TURN = re.compile(r".*\[\]\.(is_?)?(ignore|skip|learn|supervise|label|target)\w*")
_MOST_WARNINGS_OF_TEXT = 5


def notices_of_fields(
    unused: Iterable[str], unread: Unread, carry: Sequence[str]
) -> Iterator[Notice]:
    """Warnings about the fields that no layout read.

    `unused` has the paths of the unread keys, and `unread` what was found under them.
    """
    unused = sorted(it for it in unused if not is_within(it, carry))
    if controls := [it for it in unused if _may_be_a_control(it, unused)]:
        yield warning(
            "unread_training_field",
            "These fields were not read, although their names suggest that they decide what is "
            f"trained: {terminal.listed(controls)}. Rename each to a key that is read, such as a "
            f'turn\'s "weight". If it does not matter, add {ignore_flag(controls[0])}',
        )
    if systems := [it for it in unused if _ABOUT_THE_SYSTEM.fullmatch(it)]:
        yield warning(
            "unused_system",
            f"The field {listed(systems)} is not in the rows. A plain prompt has no system turn, "
            "and a chat keeps its own. Use --column instruction=FIELD to make a prompt a chat, "
            "--column system=FIELD to name the field, or --ignore-field to do without it.",
        )
    told = [*carry, *controls, *systems]
    yield from _of_texts(
        {path: it for path, it in unread.texts.items() if not is_within(path, told)}
    )
    yield from _of_verdicts(
        {path: it for path, it in unread.verdicts.items() if not is_within(path, told)}
    )
    for field, speaker in sorted(unread.speakers.items())[:1]:
        yield warning(
            "turns_as_documents",
            f"Each record is trained as a document of its own, although {quoted(field)} is "
            f"{quoted(speaker)} in some, as in the turns of a chat. Group the turns of each chat "
            f'into one record, under "messages". If they are documents, add {ignore_flag(field)}',
        )


def _may_be_a_control(path: str, unused: Sequence[str]) -> bool:
    """Whether its name suggests that it decides what is trained.

    "score_rejected" beside "score_chosen" only describes a side of a pair.
    """
    twin = path.replace("rejected", "chosen")
    is_of_a_side = twin not in (path, "chosen") and twin in unused
    return may_change_training(twin if is_of_a_side else path) or bool(
        _CONTROL_ON_A_TURN.match(path)
    )


def _of_texts(texts: Mapping[str, UnreadText]) -> Iterator[Notice]:
    """One warning for each unread field. The last also names the fields that get none."""
    by_field: dict[str, list[str]] = {}
    for path in sorted(texts):
        by_field.setdefault(texts[path].field, []).append(path)
    groups = list(by_field.values())
    for rest in groups[_MOST_WARNINGS_OF_TEXT:]:
        groups[_MOST_WARNINGS_OF_TEXT - 1] += rest
    for first, *others in groups[:_MOST_WARNINGS_OF_TEXT]:
        text = texts[first]
        also = f" The same goes for {listed(others)}." if others else ""
        use = f"add {text.remedy}" if text.remedy else "move it into a turn with --map"
        yield warning(
            "unused_text",
            f"{quoted(first)} holds text that is in no row, such as {quoted(text.excerpt)}.{also} "
            f"To train with it, {use} or, if it does not matter, add {ignore_flag(text.field)}",
        )


def _of_verdicts(verdicts: Mapping[str, Verdict]) -> Iterator[Notice]:
    """One warning, with a filter on the likeliest field: a telling name, and then least deep."""
    conditions = {path: test for path, it in verdicts.items() if (test := condition_for(it))}
    if not conditions:
        return
    first, *others = sorted(
        conditions, key=lambda path: (verdicts[path].kind == "switch", path.count("."), path)
    )
    also = f" So may {listed(others)}." if others else ""
    yield warning(
        "unused_verdict",
        f"{quoted(first)} may be a verdict on the answer, and the records where it is "
        f"{verdicts[first].worst.spelling} are trained like the others.{also} To leave them out, "
        f"add {where_flag(first, conditions[first])} or, if it is no verdict, "
        + ignore_flag(first.removesuffix(".0")),
    )
