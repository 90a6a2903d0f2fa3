"""A shuffle of Arrow tables whose bytes go through files.

Beam costs tens of microseconds an element, and its local runner keeps every shuffle in memory. So
Beam groups only the addresses of the blocks.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tokenloom.transforms.beam.steps import step
from tokenloom.transforms.postprocess.exchange.tables import RECEIVER, Exchange, ShuffleBlock

# More senders and receivers than this would make very many tiny blocks.
MOST_BLOCKS_OF_A_TABLE = 256
KEYS_IN_A_BUCKET = 250_000


@dataclass(frozen=True)
class NumberedTable:
    """A table with the number of its sender or its receiver."""

    number: int
    table: pa.Table
    # Between hops, the range of receivers that it is for.
    group: int = 0


class _TableCoder(beam.coders.Coder):
    """A coder that knows a table's size. Beam would pickle one between fused steps to learn it."""

    def encode(self, value: NumberedTable) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: NumberedTable) -> int:
        return int(value.table.get_total_buffer_size())


beam.coders.registry.register_coder(NumberedTable, _TableCoder)


def table_step(function: Callable[..., Iterable[NumberedTable]]) -> beam.ParDo:
    """A step that gives numbered tables, typed so that Beam uses their coder."""
    return step(function).with_output_types(NumberedTable)


class Send(beam.PTransform):
    """Numbered tables to `(receiver, block)`, for the receivers in each table's column RECEIVER.

    Each sender, numbered from 0, sends one table. With several `hops`, workers in between collect
    from a few senders for a range of receivers, and send that on to narrower ranges.
    """

    def __init__(self, exchange: Exchange, receivers: int, hops: int) -> None:
        super().__init__()
        self._exchange = exchange
        self._hops = hops
        self._fan = max(2, math.ceil(receivers ** (1 / hops)))

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        exchange, fan = self._exchange, self._fan

        def send(numbered: NumberedTable, hops_left: int) -> Iterator[Any]:
            groups = numbered.table[RECEIVER].to_numpy() // fan**hops_left
            name = f"{hops_left}-{numbered.group}-{numbered.number}"
            for group, block in exchange.send(name, numbered.table, groups):
                yield (group, numbered.number // fan) if hops_left else group, block

        def relay(
            addressed: tuple[tuple[int, int], Iterable[ShuffleBlock]],
        ) -> Iterator[NumberedTable]:
            (group, number), blocks = addressed
            yield NumberedTable(number, exchange.receive(blocks), group)

        for hops_left in range(self._hops - 1, 0, -1):
            tables = (
                tables
                | f"Send {hops_left}" >> step(send, hops_left)
                | f"Group {hops_left}" >> beam.GroupByKey()
                | f"Relay {hops_left}" >> table_step(relay)
            )
        return tables | "Send" >> step(send, 0)


class Receive(beam.PTransform):
    """`(receiver, block)` to a numbered table for each receiver that was sent any rows."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__()
        self._exchange = exchange

    def expand(self, blocks: beam.PCollection) -> beam.PCollection:
        exchange = self._exchange

        def receive(addressed: tuple[int, Iterable[ShuffleBlock]]) -> Iterator[NumberedTable]:
            yield NumberedTable(addressed[0], exchange.receive(addressed[1]))

        return blocks | beam.GroupByKey() | table_step(receive)


class JoinWithUnits(beam.PTransform):
    """`(units, (unit number, value))` to every unit with its values, in a fixed order."""

    def expand(self, inputs: Any) -> beam.PCollection:
        units, values = inputs
        return (
            {"unit": units | beam.Map(lambda unit: (unit.number, unit)), "values": values}
            | beam.CoGroupByKey()
            | beam.MapTuple(lambda _, found: (next(iter(found["unit"])), sorted(found["values"])))
        )


def buckets_for(keys: int) -> int:
    return 1 + keys // KEYS_IN_A_BUCKET


def hops_between(senders: int, receivers: int) -> int:
    """How many hops `Send` needs where every sender has rows for every receiver.

    >>> hops_between(3, 9000), hops_between(9000, 9000)
    (1, 2)
    """
    if min(senders, receivers) <= MOST_BLOCKS_OF_A_TABLE:
        return 1
    return math.ceil(math.log(receivers, MOST_BLOCKS_OF_A_TABLE))
