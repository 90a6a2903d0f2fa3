"""Open Assistant's trees: {"text": ..., "role": ..., "replies": [...]}, maybe under "prompt"

A tree is read along its best-ranked path. Its text alone is never taken for a document.
"""

import math
from typing import NoReturn

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Conversation
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import (
    SYSTEM_AND_TOOLS,
    conversation_of,
    with_system_and_tools,
)
from tokenloom.transforms.normalize.layout import ANSWER_TASKS, Fields, Layout, Names, Raw
from tokenloom.transforms.normalize.layouts.document import TEXT
from tokenloom.transforms.normalize.layouts.prompt_completion import PROMPT
from tokenloom.transforms.normalize.layouts.scored import read_score
from tokenloom.transforms.normalize.messages import read_messages
from tokenloom.transforms.normalize.unused import ignore_flag, without
from tokenloom.transforms.normalize.values import (
    as_boolean,
    folded_keys,
    quoted,
    take,
    unpacked,
)

_REPLIES = ("replies", "children")
_ROOT: Names = {Role.PROMPT: ("text", "content"), Role.CANDIDATES: _REPLIES}


def _root(record: Raw, fields: Fields) -> tuple[Raw, str]:
    """The first message, and the path of its replies."""
    if fields.candidates:
        role = folded_keys(record).get("role")
        root = {"role": role, "text": record[fields.prompt or fields.text]}
        return root | {"replies": unpacked(record[fields.candidates])}, fields.candidates
    prompt = unpacked(record[fields.prompt])
    return folded_keys(prompt) if isinstance(prompt, dict) else {}, f"{fields.prompt}.replies"


def _is_tree(record: Raw, fields: Fields) -> bool:
    """Whether its "replies" are messages. Those of a post may be a count, or strings."""
    root = _root(record, fields)[0]
    replies = take(root, *_REPLIES)[1]
    if not isinstance(replies, list):
        return False
    return bool(root.get("role")) or any(
        isinstance(reply, dict) and reply.keys() & {"text", "content"} for reply in replies
    )


def _best_path(record: Raw, fields: Fields) -> tuple[Conversation, str]:
    node, field = _root(record, fields)
    path = [node]
    while replies := _take_replies(node, field):
        # A request that nobody answered would end the path early.
        node = min(replies, key=lambda reply: (_is_dead_end(reply), _take_rank(reply, field)))
        path.append(node)
    (path,) = without({field: path}, fields.reading.shaping.ignored_fields).values()
    turns = read_messages(path, field, fields.reading)
    if len(path) > 1 and turns.messages[-1]["role"] == "user":
        turns.messages.pop()
    return turns, field


def _take_replies(node: Raw, field: str) -> list[Raw]:
    """Removes the replies, and returns those that are not deleted and passed their review."""
    replies = unpacked(take(node, *_REPLIES)[1]) or []
    if not isinstance(replies, list) or not all(isinstance(reply, dict) for reply in replies):
        raise Rejected(Reason.INVALID_FIELD, f"Each reply in {quoted(field)} must be an object.")
    return [
        reply
        for reply in map(folded_keys, replies)
        if not as_boolean(reply.pop("deleted", None))
        and as_boolean(reply.pop("review_result", None)) is not False
    ]


def _is_dead_end(reply: Raw) -> bool:
    return reply.get("role") in ("prompter", "user") and not any(map(reply.get, _REPLIES))


def _take_rank(reply: Raw, field: str) -> float:
    """Removes a reply's rank and returns it. The least is best, and no rank is worst."""
    rank = read_score(reply.pop("rank", None), f"{field}[].rank")
    return math.inf if rank is None else rank


def _build(record: Raw, fields: Fields) -> Conversation:
    return conversation_of(*_best_path(record, fields), record, fields)


def _build_prompt(record: Raw, fields: Fields) -> Conversation:
    return with_system_and_tools(_best_path(record, fields)[0], record, fields)


def _is_tree_or_node(record: Raw, fields: Fields) -> bool:
    return _is_tree(record, fields) or (
        fields.candidates.lower() not in _REPLIES and "role" in folded_keys(record)
    )


def _refuse(record: Raw, fields: Fields) -> NoReturn:
    if _is_tree(record, fields):
        detail = "this is a tree of replies, not a document. Read it with --task sft or, to train"
        telling = fields.candidates
    else:
        detail = (
            "this is one message in a tree of replies, and records are not joined. Give whole "
            'trees with their "replies" nested, which Open Assistant publishes as '
            "*.trees.jsonl.gz. Or, to train"
        )
        telling = "role"
    raise Rejected(
        Reason.WRONG_TASK,
        f"By its {quoted(fields.candidates)}, {detail} on each text alone, use --task text "
        + ignore_flag(telling),
    )


_ROLE = ("role",)
LAYOUTS = (
    Layout(ANSWER_TASKS, _ROOT, SYSTEM_AND_TOOLS, _build, _build_prompt, _is_tree, _ROLE),
    Layout(ANSWER_TASKS, PROMPT, SYSTEM_AND_TOOLS, _build, _build_prompt, _is_tree),
    # The flat form has a record for each message, which names its parent.
    Layout(
        (Task.TEXT,),
        {**TEXT, Role.CANDIDATES: (*_REPLIES, "parent_id", "message_tree_id")},
        {},
        _refuse,
        fits=_is_tree_or_node,
        also_reads=_ROLE,
    ),
)
