"""`--compat dpo`: the rows of the DPO authors' `tokenize_batch_element`, id for id."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.ragged import Ragged, repeated, side_by_side, within
from tokenloom.transforms.core.records import Completion, Conversation, Pair
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.encoders.loading import TextEncoder
from tokenloom.transforms.tokenize.answers import answer_metadata, labelled_columns
from tokenloom.transforms.tokenize.batch import Built, Example, RowRejects, RowText, encode
from tokenloom.transforms.tokenize.sequences import Sequences, longest
from tokenloom.transforms.tokenize.tasks.preference import pair_columns, pair_texts
from tokenloom.transforms.tokenize.texts import TextBuilder
from tokenloom.transforms.tokenize.truncation import Budget, cut, share_budget_as_dpo


class DpoCompat:
    """Makes rows as the DPO authors' code does.

    An example is a prompt and then one or two answers, each encoded alone.
    """

    def __init__(self, codec: TextEncoder, rules: Rules) -> None:
        self._codec = codec
        self._rules = rules
        self._builder = TextBuilder(codec.staged, rules)

    def examples(self, record: Completion | Conversation | Pair) -> Sequence[Example]:
        sides = (record.chosen, record.rejected) if isinstance(record, Pair) else (record,)
        plain = [side for side in sides if isinstance(side, Completion)]
        if plain:
            texts = [plain[0].prompt, *(side.answer for side in plain)]
            return (Example(tuple(map(self._builder.text, texts))),)
        if isinstance(record, Pair):
            return (_taken_apart(pair_texts(self._builder, record)),)
        return (_taken_apart([self._builder.single(record)]),)

    def build(self, examples: Sequence[Example]) -> Built:
        parts = list(zip(*(example.texts for example in examples), strict=True))
        prompt, *answers = encoded = [encode(self._codec, texts).ids for texts in parts]
        rejects = RowRejects()
        holds_eos = [ids.count(ids.values == self._codec.staged.eos_id) > 0 for ids in encoded]
        # Most chat templates end the prompt's turns with EOS, which is no fault of the record.
        holds_eos[0] &= [row_text.rendered is None for row_text in parts[0]]
        rejects.add(
            np.any(holds_eos, axis=0),
            Reason.CONTAINS_EOS,
            "The prompt or an answer holds the EOS token, and --compat dpo takes no such record. "
            "Remove the token, or leave out --compat.",
        )
        whole = [self._joined(prompt, answer) for answer in answers]
        rejects.add_overflow(longest(whole), self._rules)
        kept = share_budget_as_dpo(
            prompt.lengths, longest(whole) - prompt.lengths, Budget.of(self._rules)
        )
        cuts = [cut(side, *kept, self._rules.truncation_mode) for side in whole]
        sides = [each.sequences for each in cuts]
        if len(sides) == 1:
            columns = labelled_columns(sides[0])
        else:
            columns = pair_columns(*sides) | _strings(*parts)
        return Built(columns, answer_metadata(self._codec, whole, cuts), rejects)

    def _joined(self, prompt: Ragged, answer: Ragged) -> Sequences:
        ids = side_by_side(prompt, answer, repeated(self._codec.eos, np.ones(len(prompt), bool)))
        bounds = np.stack([ids.starts + prompt.lengths, ids.ends], axis=1).ravel()
        trained, size = within(bounds, len(ids.values)), prompt.lengths
        return Sequences(ids, trained, size, np.zeros_like(size), size)


def _taken_apart(chats: Sequence[RowText]) -> Example:
    """Rendered chats as a prompt and answers.

    The prompt is what the template writes before the answer. EOS replaces its terminator.
    """
    start = min(chat.boundaries[2] for chat in chats)
    answers = []
    for chat in chats:
        assert chat.rendered
        if len(chat.rendered.trained) > 1:
            raise Rejected(
                Reason.MASK_NOT_DERIVABLE,
                "--compat dpo takes one answer, and this chat trains several turns. "
                "Try --train-on last.",
            )
        end = len(chat.text[: chat.boundaries[-1]].removesuffix(chat.rendered.stop))
        answers.append(_part(chat, start, end))
    return Example((_part(chats[0], 0, start), *answers))


def _part(chat: RowText, start: int, end: int) -> RowText:
    literal = [(a - start, b - start) for a, b in chat.literal if a < end and b > start]
    return RowText(chat.text[start:end], (), literal, chat.has_control_strings, None, chat.rendered)


def _strings(
    prompts: Sequence[RowText], chosen: Sequence[RowText], rejected: Sequence[RowText]
) -> dict[str, pa.Array]:
    columns = {"prompt": [prompt.text for prompt in prompts]}
    for name, answers in ("chosen", chosen), ("rejected", rejected):
        columns[name] = [a.text + b.text for a, b in zip(prompts, answers, strict=True)]
        columns[f"{name}_response_only"] = [answer.text for answer in answers]
    return {name: pa.array(texts, pa.string()) for name, texts in columns.items()}
