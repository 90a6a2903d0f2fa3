"""What tokenizing gives: the rows, and each row's metadata, from which statistics are made."""

from dataclasses import dataclass

import pyarrow as pa

from tokenloom.transforms.core.rejects import Reject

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
        ("unknown_tokens", pa.int32()),
        ("truncated", pa.bool_()),
        # The row's last answer was cut and has no stop token.
        ("unterminated", pa.bool_()),
        # The record's own text holds a control string, whether parsed or kept as text.
        ("control_strings", pa.bool_()),
        # The row went through the chat template.
        ("templated", pa.bool_()),
        # A message holds the template's own turn header: the data was rendered once already.
        ("templated_twice", pa.bool_()),
        # Before truncation. False outside preference.
        ("chosen_longer", pa.bool_()),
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
