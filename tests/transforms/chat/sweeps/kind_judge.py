"""Judges how a turn was divided into kinds, by means that the code under test does not have.

It knows what the tags of all these models are called, and it has transformers render the turn
with and without each part.
"""

import re

from tests.transforms.chat.sweeps.judge import _PIECE, TAG, _shared

_NAMES = {
    "reasoning": re.compile(r"think|thought|^<channel\|>$|^<asr_text>$", re.I),
    "tool_calls": re.compile(r"tool|call|function|action|invoke|arg_|observation", re.I),
    "answer": re.compile(r"(START|END)_(TEXT|RESPONSE)|content_text|^final$|^user$"),
}
_INLINE = re.compile(r"<think>\s*(\w+)\s*</think>\s*")


def _words(message):
    inline = _INLINE.match(message["content"])
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return {
        "reasoning": [inline[1]] if inline else message.get("reasoning_content", "").split(),
        "answer": _INLINE.sub("", message["content"]).split(),
        "tool_calls": [word for it in calls for word in (it["name"], it["arguments"]["city"])],
    }


def _written(judge, turn, message):
    """The pieces that the template writes after the history, for `message` as the last turn."""
    history = judge.messages[:turn]
    return _PIECE.findall(judge.text([*history, message]).rpartition(history[-1]["content"])[2])


def shows_first_turn(judge):
    turn = judge.turns[0]
    text = judge.text(judge.messages[: turn + 1])
    return all(word in text for words in _words(judge.messages[turn]).values() for word in words)


def kind_fault(judge, turn, stretches):
    """What is wrong with the `(kind, text)` stretches of a trained turn, or None."""
    message = judge.messages[turn]
    words = _words(message)
    pieces = [(kind, piece) for kind, text in stretches for piece in _PIECE.findall(text)]
    kinds_of = {piece: {kind for kind, it in pieces if it == piece} for _, piece in pieces}
    for kind, own in words.items():
        if any({it for it, text in stretches if word in text} != {kind} for word in own):
            return f"{own} is not just {kind}"
    # What the template writes around reasoning is empty reasoning in a turn that has none.
    thinks = {"reasoning"} if "reasoning_content" in message else {"reasoning", "empty_reasoning"}
    allowed = {"reasoning": thinks if words["reasoning"] else {"empty_reasoning"}}
    allowed |= {"tool_calls": {"tool_calls"}, "answer": {"answer"}}
    for kind, piece in pieces:
        for named, pattern in _NAMES.items():
            is_name = pattern.search(piece) and (TAG.fullmatch(piece) or named != "tool_calls")
            if is_name and kind not in allowed[named]:
                return f"{piece} is {kind}"
    for kind, text in stretches:
        if kind == "empty_reasoning" and not _is_only_a_block(text):
            return f"{text!r} is more than an empty block"
        if kind != "empty_reasoning" and not words.get(kind):
            return f"{text!r} is {kind}, of which the turn has none"
    if pieces[-1][0] != ("tool_calls" if words["tool_calls"] else "answer"):
        return "the terminator has another kind"
    return _fault_by_difference(judge, turn, kinds_of)


def _is_only_a_block(text):
    """It ends with the tag that names reasoning, which Kimi spells in three pieces."""
    pieces = [piece for piece in _PIECE.findall(text) if piece != "<|sep|>"]
    return 0 < len(pieces) <= 3 and _NAMES["reasoning"].search(pieces[-1])


def _fault_by_difference(judge, turn, kinds_of):
    """What comes and goes with a part is of that part's kind. A header may stand between two."""
    message, plain = judge.messages[turn], {"role": "assistant", "content": "Larkspur"}
    usual = set(_written(judge, turn, plain))
    alone = {
        "reasoning": plain | {"reasoning_content": message.get("reasoning_content")},
        "tool_calls": plain | {"content": "", "tool_calls": message.get("tool_calls")},
    }
    for kind, only in alone.items():
        if None not in only.values():
            for piece in set(_written(judge, turn, only)) - usual:
                if kind not in kinds_of.get(piece, {kind}):
                    return f"{piece} comes with {kind}, and is {kinds_of[piece]}"
    return None


def call_fault(judge, turn, first, second):
    """What is wrong with the texts of a turn's two calls, or None."""
    message = judge.messages[turn]
    for call, text in zip(message["tool_calls"], (first, second), strict=True):
        name, city = call["function"]["name"], call["function"]["arguments"]["city"]
        if name not in text or city not in text:
            return f"{text!r} is not the call for {city}"
    (name, city), (_, other) = (
        _words({"content": "", "tool_calls": [it]})["tool_calls"] for it in message["tool_calls"]
    )
    history, alone = judge.messages[:turn], message | {"tool_calls": message["tool_calls"][:1]}
    single = judge.text([*history, alone]).rpartition(history[-1]["content"])[2]
    # The second opens as a call does alone. The first closes as one does, and then at most has
    # a separator or a header.
    if not _squeezed(single.partition(name)[0]).endswith(_squeezed(second.partition(name)[0])):
        return f"the second call opens with {second.partition(other)[0]!r}"
    ending, ours = (_PIECE.findall(it.rpartition(city)[2]) for it in (single, first))
    beyond = "".join(ours[len(_shared(ending, ours)) :])
    if _NAMES["tool_calls"].search(beyond) or not set(beyond).isdisjoint('{("'):
        return f"the first call goes on with {beyond!r}"
    return None


def _squeezed(text):
    return re.sub(r"[\s\d]", "", text)
