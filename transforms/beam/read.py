"""From input files to the canonical records of each unit."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tokenloom.transforms import readers
from tokenloom.transforms.beam.events import Event, announce
from tokenloom.transforms.beam.steps import LoadedUnit, Spread, of_units, step
from tokenloom.transforms.columnar.parse import parse, take_simple
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.records import RawRecords, Records
from tokenloom.transforms.core.units import Input, UnitId
from tokenloom.transforms.normalize import is_read, normalize
from tokenloom.transforms.normalize.values import fold
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.readers.small_files import parse_group
from tokenloom.transforms.shaping import shape
from tokenloom.transforms.storage import join


class ReadUnits(beam.PTransform):
    """Input files to their units: `raw` records, or just the id of a unit that is `reused`.

    With `as_columns`, a unit's simple records are in its `simple`, which `TokenizeUnits` reads.
    """

    def __init__(
        self,
        inputs: list[Input],
        reading: ReadSettings,
        workers: int | None,
        as_columns: bool = False,
    ) -> None:
        super().__init__()
        self._as_columns = as_columns
        self._inputs = inputs
        self._reading = reading
        self._workers = workers

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | beam.Create(self._inputs)
            | SplitFiles(self._reading, self._workers)
            | ReadRecords(self._reading, self._as_columns)
        )


class _ReadingTransform(beam.PTransform):
    def __init__(self, reading: ReadSettings) -> None:
        super().__init__()
        self._reading = reading


class SplitFiles(_ReadingTransform):
    """Inputs to units, spread over the workers. Only their descriptions are shuffled."""

    def __init__(self, reading: ReadSettings, local_workers: int | None) -> None:
        super().__init__(reading)
        self._local_workers = local_workers

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        reading = self._reading

        def split(input: Input) -> Iterator[tuple[Input, list[readers.Unit]]]:
            spill = join(reading.spill_folder, str(input.position))
            uses = partial(_is_used, input, reading.also_read)
            units = (
                unit
                for file in input.files
                for unit in readers.split(file, reading.storage, spill, reading.limits, uses)
            )
            for together in [list(units)] if input.further_files else ([unit] for unit in units):
                announce(Event(bytes_found=_size(together)))
                yield input, together

        return inputs | step(split) | Spread(lambda pair: _size(pair[1]), self._local_workers)


class ReadRecords(_ReadingTransform):
    """Units to `raw` units, or to just their place where they can be `reused`."""

    def __init__(self, reading: ReadSettings, as_columns: bool) -> None:
        super().__init__(reading)
        self._as_columns = as_columns

    def expand(self, units: beam.PCollection) -> Any:
        reading, as_columns = self._reading, self._as_columns

        def read(pair: tuple[Input, list[readers.Unit]]) -> Iterator[Any]:
            input, units = pair
            contents = [readers.load(unit, reading.storage, reading.limits) for unit in units]
            numbers = {file.url: number for number, file in enumerate(input.files)}
            digests: list[object] = [content.digest for content in contents]
            if input.further_files:
                digests.append([numbers[content.url] for content in contents])
            key = fingerprint(reading.settings_hash, input.settings, *digests)
            id = UnitId(input.position, 0 if input.further_files else units[0].index, key)
            if key in reading.reusable:
                yield beam.TaggedOutput("reused", id)
            else:
                if as_columns and not input.further_files:
                    simple, raw = parse(contents[0], input, reading.task)
                else:
                    raw = (
                        parse_group(contents, numbers)
                        if input.further_files
                        else contents[0].parse()
                    )
                    simple, raw = None, shape(raw, input.shaping)
                    if as_columns:
                        simple, raw = take_simple(raw, input, reading.task)
                del contents
                yield LoadedUnit(id, input, _size(units), raw.line_count, raw, simple)
            # Where the later steps are fused with this one, they have run by now.
            announce(Event(bytes_done=_size(units)))

        outputs = units | step(read).with_outputs("reused", main="raw")
        return {"raw": of_units(outputs.raw), "reused": outputs.reused}


class Normalize(_ReadingTransform):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        task = self._reading.task

        def to_records(loaded: LoadedUnit[RawRecords]) -> Iterator[LoadedUnit[Records]]:
            input = loaded.input
            records = normalize(loaded.content, input.columns, task, input.shaping)
            yield loaded.holding(loaded.simple.counted_in(records) if loaded.simple else records)

        return of_units(units | step(to_records))


def _is_used(input: Input, also_read: tuple[str, ...], name: str, has_keys: bool) -> bool:
    """Whether a column of Parquet or Arrow has to be read."""
    is_named = any(f"{fold(path)}.".startswith(f"{fold(name)}.") for path in also_read)
    return is_named or is_read(name, input.columns, input.shaping, has_keys)


def _size(units: list[readers.Unit]) -> int:
    return sum(unit.size for unit in units)
