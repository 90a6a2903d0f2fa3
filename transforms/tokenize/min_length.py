"""`--min-length`: leaves out the rows that are too short."""

import numpy as np
import pyarrow as pa

from tokenloom.transforms.core.rejects import Reason, Reject


def without_short_rows(
    rows: pa.Table, metadata: pa.RecordBatch, min_length: int
) -> tuple[pa.Table, pa.RecordBatch, dict[int, Reject]]:
    """The rows that stay, their metadata, and by position a reject for each record that has none.

    A record can give several rows, as a long document does. Its short ones are then counted in
    `short_rows` of the first that stays.
    """
    records, lengths = (metadata[name].to_numpy() for name in ("record", "length_after"))
    is_short, lines = lengths < min_length, metadata["line"].to_numpy()
    rejects = {}
    for row in np.flatnonzero(~np.isin(records, records[~is_short])).tolist():
        detail = f"It has {lengths[row]} tokens, and the min length is {min_length}."
        rejects[int(records[row])] = Reject(int(lines[row]), Reason.TOO_SHORT, detail)
    rows, metadata = rows.filter(~is_short), metadata.filter(~is_short)
    kept, first_rows = np.unique(records[~is_short], return_index=True)
    counts = np.zeros(len(metadata), np.int32)
    counts[first_rows] = np.bincount(records, is_short)[kept]
    position = metadata.schema.get_field_index("short_rows")
    return rows, metadata.set_column(position, "short_rows", pa.array(counts)), rejects
