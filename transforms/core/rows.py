"""What tokenizing gives: the rows, and each row's metadata, from which statistics are made."""

from dataclasses import dataclass

import pyarrow as pa

from tokenloom.transforms.core.choices import Kind
from tokenloom.transforms.core.rejects import Reject
from tokenloom.transforms.core.statistics import COUNTED_KINDS

# A pair's lengths are its longer side's; its token counts cover both sides. In seq2seq the prompt
# is the source, the answer the target, and the length the longer of the two.
ROW_METADATA = pa.schema(
    [
        # The record's position in `Records.values`. A record can give several rows, side by side.
        ("record", pa.int32()),
        ("line", pa.int64()),
        ("length_before", pa.int32()),
        ("length_after", pa.int32()),
        ("prompt_before", pa.int32()),
        ("prompt_after", pa.int32()),
        ("answer_before", pa.int32()),
        ("answer_after", pa.int32()),
        ("tokens", pa.int32()),
        ("trained_tokens", pa.int32()),
        # The trained tokens of each kind but the answer's, which are the rest. Then those of each
        # kind that a weight of 0 has masked.
        *((f"{kind}_tokens", pa.int32()) for kind in COUNTED_KINDS if kind != Kind.ANSWER),
        *((f"masked_{kind}_tokens", pa.int32()) for kind in COUNTED_KINDS),
        # In sft and kto, before truncation.
        ("trained_turns", pa.int32()),
        ("empty_reasoning_turns", pa.int32()),
        ("unknown_tokens", pa.int32()),
        # On a record's first row: how many of its other rows were below the min length.
        ("short_rows", pa.int32()),
        ("truncated", pa.bool_()),
        # The row's last answer was cut and has no stop token.
        ("unterminated", pa.bool_()),
        # The record's own text holds a control string, whether parsed or kept as text.
        ("control_strings", pa.bool_()),
        # The row's chat calls a tool; and it does, and the row lost some of its first user turn.
        ("with_tool_calls", pa.bool_()),
        ("task_cut", pa.bool_()),
        # In the last of a chat's several rows: about how many tokens `--history keep` would save.
        ("repeated_history_tokens", pa.int64()),
        # The row went through the chat template.
        ("templated", pa.bool_()),
        # A message holds the template's own turn header: the data was rendered once already.
        ("templated_twice", pa.bool_()),
        # Before truncation. False outside preference.
        ("chosen_longer", pa.bool_()),
        # Some token's loss weight is neither 0 nor 1.
        ("weighted", pa.bool_()),
        ("images", pa.int32()),
        # With the special tokens around each image.
        ("image_tokens", pa.int32()),
        ("image_bytes", pa.int64()),
        # The class in classify, 0 or 1 in kto, else null.
        ("label", pa.int64()),
    ]
)


@dataclass(frozen=True)
class Tokenized:
    """Every record of a unit is in `rows` or in `rejects`, each in input order."""

    rows: pa.Table
    metadata: pa.Table
    rejects: list[Reject]
    # The encoder that made these rows: "reference", or the fast one's name.
    encoder: str
    # The fast encoder failed an audit, and the unit was redone with the reference.
    redone: bool = False
