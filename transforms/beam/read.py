"""From input files to the canonical records of each unit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from tokenloom.transforms import readers
from tokenloom.transforms.beam.events import Event, announce
from tokenloom.transforms.beam.steps import LoadedUnit, Spread, of_units, step
from tokenloom.transforms.core.media import NAMED_IMAGES
from tokenloom.transforms.core.records import RawRecords, Records
from tokenloom.transforms.images.files import files_of, pieces
from tokenloom.transforms.normalize import is_read, normalize
from tokenloom.transforms.normalize.values import fold
from tokenloom.transforms.readers.keys import unit_key
from tokenloom.transforms.readers.settings import Readings
from tokenloom.transforms.readers.small_files import parse_group
from tokenloom.transforms.shaping import digest, shape
from tokenloom.transforms.storage import join
from tokenloom.transforms.units import Input, UnitId


class ReadUnits(beam.PTransform):
    """Input files to their units: `raw` records, or just the id of a unit that is `reused`."""

    def __init__(self, inputs: list[Input], readings: Readings, workers: int | None) -> None:
        super().__init__()
        self._inputs = inputs
        self._readings = readings
        self._workers = workers

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | beam.Create(self._inputs)
            | SplitFiles(self._readings, self._workers)
            | ReadRecords(self._readings)
        )


class _ReadingTransform(beam.PTransform):
    def __init__(self, readings: Readings) -> None:
        super().__init__()
        self._readings = readings


class SplitFiles(_ReadingTransform):
    """Inputs to units, spread over the workers. Only their descriptions are shuffled."""

    def __init__(self, readings: Readings, local_workers: int | None) -> None:
        super().__init__(readings)
        self._local_workers = local_workers

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        readings = self._readings

        def split(input: Input) -> Iterator[tuple[Input, list[readers.Unit]]]:
            reading = readings[input.source]
            spill = join(reading.spill_folder, str(input.position))
            uses = partial(_is_used, input, reading.also_read)
            limits = replace(reading.limits, unit_size=input.unit_size(reading.limits.unit_size))
            units = (
                unit
                for file in input.files
                for unit in readers.split(file, reading.storage, spill, limits, uses)
            )
            for together in [list(units)] if input.further_files else ([unit] for unit in units):
                announce(Event(bytes_found=_size(together)))
                yield input, together

        return inputs | step(split) | Spread(lambda pair: _size(pair[1]), self._local_workers)


class ReadRecords(_ReadingTransform):
    """Units to `raw` units, or to just their place where they can be `reused`."""

    def expand(self, units: beam.PCollection) -> Any:
        readings = self._readings

        def read(pair: tuple[Input, list[readers.Unit]]) -> Iterator[Any]:
            input, units = pair
            reading = readings[input.source]
            contents = [readers.load(unit, reading.storage, reading.limits) for unit in units]
            numbers = {file.url: number for number, file in enumerate(input.files)}

            def shaped() -> RawRecords:
                raw = parse_group(contents, numbers) if input.further_files else contents[0].parse()
                return shape(raw, input.shaping)

            raw: RawRecords | None = None
            digests: list[object]
            if input.shaping.runs_code:
                raw = shaped()
                digests = [digest(raw)]
            else:
                digests = [content.digest for content in contents]
                if input.further_files:
                    digests.append([numbers[content.url] for content in contents])
            key = unit_key(input, reading, *digests)
            id = UnitId(input.position, 0 if input.further_files else units[0].index, key)
            if key in reading.reusable:
                yield beam.TaggedOutput("reused", id)
            else:
                raw = raw or shaped()
                contents.clear()
                yield LoadedUnit(id, input, _size(units), raw.line_count, raw)
            # Where the later steps are fused with this one, they have run by now.
            announce(Event(bytes_done=_size(units)))

        outputs = units | step(read).with_outputs("reused", main="raw")
        return {"raw": of_units(outputs.raw), "reused": outputs.reused}


class Normalize(_ReadingTransform):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        readings = self._readings

        def to_records(loaded: LoadedUnit[RawRecords]) -> Iterator[LoadedUnit[Records]]:
            input, task = loaded.input, readings[loaded.input.source].task
            yield loaded.holding(normalize(loaded.content, input.columns, task, input.shaping))

        return of_units(units | step(to_records))


class LoadImages(_ReadingTransform):
    """Cuts each unit that names image files into `loaded` pieces, or their ids if `reused`."""

    def expand(self, units: beam.PCollection) -> Any:
        readings = self._readings

        def load(unit: LoadedUnit[Records]) -> Iterator[Any]:
            input, reading = unit.input, readings[unit.input.source]
            if NAMED_IMAGES not in unit.content.counters:
                yield unit
                return
            files, size = (
                files_of(input, reading.storage, reading.spill_folder),
                reading.limits.unit_size,
            )
            for key, positions, records in pieces(unit.id.key, unit.content, files, size):
                id = UnitId(input.position, unit.id.unit, key, positions.start)
                # Lines count from the unit's start, so only its last piece moves them on.
                lines = unit.line_count * (positions.stop == len(unit.content.values))
                if key in reading.reusable:
                    yield beam.TaggedOutput("reused", id)
                else:
                    yield LoadedUnit(id, input, size, lines, records)

        outputs = units | step(load).with_outputs("reused", main="loaded")
        return {"loaded": of_units(outputs.loaded), "reused": outputs.reused}


def _is_used(input: Input, also_read: tuple[str, ...], name: str, is_telling: bool) -> bool:
    """Whether a column of Parquet or Arrow has to be read."""
    is_named = any(f"{fold(path)}.".startswith(f"{fold(name)}.") for path in also_read)
    return is_named or is_read(name, input.columns, input.shaping, is_telling)


def _size(units: list[readers.Unit]) -> int:
    return sum(unit.size for unit in units)
