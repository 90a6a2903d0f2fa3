"""A shuffle of Arrow tables whose bytes go through files.

Beam costs tens of microseconds an element, and its local runner keeps every shuffle in memory. So
Beam groups only the addresses of the pieces.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tokenloom.transforms.beam.steps import step
from tokenloom.transforms.postprocess.exchange.tables import TO, Exchange, Piece

# More senders and receivers than this would make very many tiny pieces.
MOST_PIECES_OF_A_TABLE = 256


@dataclass(frozen=True)
class Load:
    """A table with the number of its sender or its receiver."""

    number: int
    table: pa.Table
    # Between hops, the range of receivers that it is for.
    group: int = 0


class _LoadCoder(beam.coders.Coder):
    """Beam would pickle a table between fused steps just to learn its size."""

    def encode(self, value: Load) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Load) -> int:
        return int(value.table.get_total_buffer_size())


beam.coders.registry.register_coder(Load, _LoadCoder)


def loading(function: Callable[..., Iterable[Load]]) -> beam.ParDo:
    """A step that gives loads."""
    return step(function).with_output_types(Load)


class Send(beam.PTransform):
    """Loads to `(receiver, piece)`, for the receivers in each table's column TO.

    Each sender, numbered from 0, sends one load. With several `hops`, workers in between collect
    from a few senders for a range of receivers, and send that on to narrower ranges.
    """

    def __init__(self, post: Exchange, receivers: int, hops: int) -> None:
        super().__init__()
        self._post = post
        self._hops = hops
        self._fan = max(2, math.ceil(receivers ** (1 / hops)))

    def expand(self, loads: beam.PCollection) -> beam.PCollection:
        post, fan = self._post, self._fan

        def send(load: Load, hops_left: int) -> Iterator[Any]:
            groups = load.table[TO].to_numpy() // fan**hops_left
            name = f"{hops_left}-{load.group}-{load.number}"
            for group, piece in post.send(name, load.table, groups):
                yield (group, load.number // fan) if hops_left else group, piece

        def relay(addressed: tuple[tuple[int, int], Iterable[Piece]]) -> Iterator[Load]:
            (group, number), pieces = addressed
            yield Load(number, post.receive(pieces), group)

        for hops_left in range(self._hops - 1, 0, -1):
            loads = (
                loads
                | f"Send {hops_left}" >> step(send, hops_left)
                | f"Group {hops_left}" >> beam.GroupByKey()
                | f"Relay {hops_left}" >> loading(relay)
            )
        return loads | "Send" >> step(send, 0)


class Receive(beam.PTransform):
    """`(receiver, piece)` to a load for each receiver that was sent any rows."""

    def __init__(self, post: Exchange) -> None:
        super().__init__()
        self._post = post

    def expand(self, pieces: beam.PCollection) -> beam.PCollection:
        post = self._post

        def receive(addressed: tuple[int, Iterable[Piece]]) -> Iterator[Load]:
            yield Load(addressed[0], post.receive(addressed[1]))

        return pieces | beam.GroupByKey() | loading(receive)


class ByUnit(beam.PTransform):
    """`(units, (unit number, value))` to every unit with its values, in a fixed order."""

    def expand(self, inputs: Any) -> beam.PCollection:
        units, values = inputs
        return (
            {"unit": units | beam.Map(lambda unit: (unit.number, unit)), "values": values}
            | beam.CoGroupByKey()
            | beam.MapTuple(lambda _, found: (next(iter(found["unit"])), sorted(found["values"])))
        )


def hops_between(senders: int, receivers: int) -> int:
    """For tables that each go to all receivers alike.

    >>> hops_between(3, 9000), hops_between(9000, 9000)
    (1, 2)
    """
    if min(senders, receivers) <= MOST_PIECES_OF_A_TABLE:
        return 1
    return math.ceil(math.log(receivers, MOST_PIECES_OF_A_TABLE))
