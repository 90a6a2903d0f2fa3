"""From input files to the canonical records of each unit."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from tokenloom.transforms import readers
from tokenloom.transforms.beam.events import Event, announce
from tokenloom.transforms.beam.steps import LoadedUnit, Spread, of_units, step
from tokenloom.transforms.core.fingerprints import fingerprint
from tokenloom.transforms.core.records import RawRecords, Records
from tokenloom.transforms.core.units import Input, UnitId
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.storage import join


class ReadUnits(beam.PTransform):
    """Input files to their units: `raw` records, or just the id of a unit that is `reused`."""

    def __init__(self, inputs: list[Input], reading: ReadSettings, workers: int | None) -> None:
        super().__init__()
        self._inputs = inputs
        self._reading = reading
        self._workers = workers

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | beam.Create(self._inputs)
            | SplitFiles(self._reading, self._workers)
            | ReadRecords(self._reading)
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

        def split(input: Input) -> Iterator[tuple[Input, readers.Unit]]:
            spill = join(reading.spill_folder, str(input.position))
            for unit in readers.split(input.file, reading.storage, spill, reading.limits):
                announce(Event(bytes_found=unit.size))
                yield input, unit

        return inputs | step(split) | Spread(lambda pair: pair[1].size, self._local_workers)


class ReadRecords(_ReadingTransform):
    """Units to `raw` units, or to just their place where they can be `reused`."""

    def expand(self, units: beam.PCollection) -> Any:
        reading = self._reading

        def read(pair: tuple[Input, readers.Unit]) -> Iterator[Any]:
            input, unit = pair
            content = readers.load(unit, reading.storage, reading.limits)
            key = fingerprint(reading.settings_hash, input.columns, content.digest)
            place = UnitId(input.position, unit.index, key)
            if key in reading.reusable:
                yield beam.TaggedOutput("reused", place)
            else:
                raw = content.parse()
                del content
                yield LoadedUnit(place, input, unit.size, raw.line_count, raw)
            # Where the later steps are fused with this one, they have run by now.
            announce(Event(bytes_done=unit.size))

        outputs = units | step(read).with_outputs("reused", main="raw")
        return {"raw": of_units(outputs.raw), "reused": outputs.reused}


class Normalize(_ReadingTransform):
    def expand(self, units: beam.PCollection) -> beam.PCollection:
        task = self._reading.task

        def to_records(loaded: LoadedUnit[RawRecords]) -> Iterator[LoadedUnit[Records]]:
            yield loaded.holding(normalize(loaded.content, loaded.input.columns, task))

        return of_units(units | step(to_records))
