"""For --profile messages: puts each record that gave rows in their place, as TRL spells it.

The records are tokenized all the same, since rejects, lengths and the mix go by their tokens.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.columns import IMAGES
from tokenloom.transforms.core.media import Image
from tokenloom.transforms.core.ragged import Ints, ints
from tokenloom.transforms.core.records import (
    Completion,
    Conversation,
    Document,
    Judged,
    Pair,
    Prompt,
    Ranking,
    Record,
    Records,
)
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rows import Tokenized
from tokenloom.transforms.core.rules import Rules, Shaping
from tokenloom.transforms.core.statistics import LENGTHS
from tokenloom.transforms.encoders.staged import StagedTokenizer
from tokenloom.transforms.images.messages import chats_of, images_in, with_parts
from tokenloom.transforms.normalize.normalizer import RecordReader
from tokenloom.transforms.profiles.messages import RECORD, TEMPLATE_ARGUMENTS, shape_counters
from tokenloom.transforms.tokenize.images import file_column

# Counters of records that a stock trainer would treat in another way than the rows.
SEVERAL_ROWS = "written_for_several_rows"
UNTRAINED_TURNS = "written_with_untrained_turns"


class TrlRecords:
    def __init__(self, staged: StagedTokenizer, rules: Rules, shaping: Shaping) -> None:
        self._reader = RecordReader({}, rules.task, Shaping(template=shaping.template))
        # A trainer hands the turns to the template as they are, and gpt-oss's reads "thinking".
        template = staged.chat_templates.get("default", "")
        is_thinking = "reasoning_content" not in template and ".thinking" in template
        self._renamed = {"reasoning_content": "thinking"} if is_thinking else {}
        self.counters: Counter[str] = Counter()

    def in_place_of(self, tokenized: Tokenized, records: Records) -> Tokenized:
        """One row for each record, or for each pair of a ranking."""
        metadata, rejects = tokenized.metadata, list(tokenized.rejects)
        owners, starts, counts = np.unique(
            metadata["record"].to_numpy(), return_index=True, return_counts=True
        )
        texts: list[bytes] = []
        first_rows: list[int] = []
        is_kept = []
        images: list[list[Image]] = []
        for owner, start, count in zip(owners, starts, counts, strict=True):
            record = records.values[owner]
            examples = record.pairs if isinstance(record, Ranking) else (record,)
            first_rows += range(start, start + len(examples))
            try:
                texts += [self._encoded(example) for example in examples]
                self.counters[SEVERAL_ROWS] += int(count > len(examples))
                is_kept += [True] * len(examples)
                images += map(_images_of, examples)
            except Rejected as rejected:
                rejects.append(rejected.at(records.lines[owner]))
                is_kept += [False] * len(examples)
        rows = pa.table({RECORD: pa.array(texts, pa.large_string())})
        metadata = _merged(metadata, ints(first_rows)).filter(np.array(is_kept, bool))
        if any(images):
            # A record is written whole, also with the images that its rows lost or repeat.
            column, of_files = file_column(images)
            rows = rows.append_column(IMAGES.name, column)
            for name, values in of_files.items():
                field = metadata.field(name)
                at = metadata.column_names.index(name)
                metadata = metadata.set_column(at, field, pa.array(values, field.type))
        rejects.sort(key=lambda reject: reject.line)
        return replace(tokenized, rows=rows, metadata=metadata, rejects=rejects)

    def _encoded(self, record: Record) -> bytes:
        """Reading it back shows whether anything was lost, whatever a record may come to hold."""
        fields = self._fields(record)
        text = msgspec.json.encode(fields)
        files = {IMAGES.name: [it.data for it in images]} if (images := _images_of(record)) else {}
        if self._reader.read(msgspec.json.decode(text) | files)[0] != record:
            raise Rejected(
                Reason.NOT_IN_LAYOUT,
                "TRL's layouts cannot hold all of it, such as a loss weight, or a mask on a part "
                "of a turn. Leave --profile messages out, or that field, as with "
                "--ignore-field 'messages[].weight'.",
            )
        self.counters.update(shape_counters(fields))
        turns = (it for value in fields.values() if isinstance(value, list) for it in value)
        self.counters[UNTRAINED_TURNS] += any("role" in it and "weight" in it for it in turns)
        return text

    def _fields(self, record: Record) -> dict[str, Any]:
        match record:
            case Document(text):
                return {"text": text}
            case Completion(prompt, answer):
                return {"prompt": prompt, "completion": answer}
            case Conversation():
                return {"messages": self._turns(record, 0), **_context(record)}
            case Prompt(str(text)):
                return {"prompt": text}
            case Prompt(Conversation() as chat):
                return self._after_prompt(chat, len(chat.messages))
            case Judged(Completion() as example, label):
                return {**self._fields(example), "label": label}
            case Judged(Conversation() as chat, label):
                return {
                    **self._after_prompt(chat, _answer_at(chat), completion=chat),
                    "label": label,
                }
            case Pair(Completion(prompt, chosen), Completion(_, rejected)):
                return {"prompt": prompt, "chosen": chosen, "rejected": rejected}
            case Pair(Conversation() as chosen_chat, Conversation() as rejected_chat):
                start = min(_answer_at(chosen_chat), _answer_at(rejected_chat))
                sides = {"chosen": chosen_chat, "rejected": rejected_chat}
                return self._after_prompt(chosen_chat, start, **sides)
        raise AssertionError(f"TRL has no layout for a {type(record).__name__}")

    def _after_prompt(
        self, chat: Conversation, start: int, **answers: Conversation
    ) -> dict[str, Any]:
        turns = {name: self._turns(answer, start) for name, answer in answers.items()}
        return {"prompt": self._spelled(chat)[:start], **turns, **_context(chat)}

    def _turns(self, chat: Conversation, start: int) -> list[dict[str, Any]]:
        """The messages from `start` on.

        An answer that is not trained gets OpenAI's `weight` of 0.
        """
        return [
            turn | {"weight": 0} if at in chat.untrained and turn["role"] == "assistant" else turn
            for at, turn in enumerate(self._spelled(chat)[start:], start)
        ]

    def _spelled(self, chat: Conversation) -> list[dict[str, Any]]:
        turns: Any = map(with_parts, chat.messages) if images_in(chat.messages) else chat.messages
        return [{self._renamed.get(key, key): value for key, value in it.items()} for it in turns]


def _images_of(record: Record) -> list[Image]:
    """A record's images, in the order of their parts. A pair's are those of its chosen side."""
    return next((images_in(chat.messages) for chat in chats_of(record)), [])


def _context(chat: Conversation) -> dict[str, Any]:
    given = {"tools": chat.tools, TEMPLATE_ARGUMENTS: chat.template_arguments}
    return {name: value for name, value in given.items() if value}


def _answer_at(chat: Conversation) -> int:
    """The position of the first trained turn."""
    return next(
        at
        for at, message in enumerate(chat.messages)
        if message["role"] == "assistant" and at not in chat.untrained
    )


def _merged(metadata: pa.Table, starts: Ints) -> pa.Table:
    """One row for each stretch of rows: with their sums, their greatest lengths, and any flag."""
    if len(starts) == len(metadata):
        return metadata
    merged = metadata.take(starts)
    for at, field in enumerate(metadata.schema):
        if field.type == pa.bool_() or field.name in LENGTHS.values():
            combine: np.ufunc = np.maximum
        elif field.type == pa.int32() and field.name != "record":
            combine = np.add
        else:
            continue
        values = combine.reduceat(metadata[at].to_numpy(), starts)
        merged = merged.set_column(at, field, pa.array(values, field.type))
    return merged
