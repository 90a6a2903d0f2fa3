"""Makes the sidecars of one unit from its raw records.

A sidecar is an Arrow stream and then its CRC-32, which Arrow's reader never gets to.
"""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from tokenloom.transforms.core.media import NAMED_IMAGES
from tokenloom.transforms.core.records import RawRecords, Record, Records
from tokenloom.transforms.images.files import files_of, pieces
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.postprocess.decontaminate import EvaluationIndex
from tokenloom.transforms.postprocess.exchange.tables import read_table
from tokenloom.transforms.postprocess.near_dedup import signatures_of
from tokenloom.transforms.postprocess.settings import Sidecars
from tokenloom.transforms.postprocess.sidecars.carry import carried_texts
from tokenloom.transforms.readers.settings import ReadSettings
from tokenloom.transforms.units import TRAIN, Input, UnitStore
from tokenloom.transforms.writers.arrow import arrow_stream


@dataclass(frozen=True)
class SidecarWriter:
    store: UnitStore
    # Those that some unit lacks.
    sidecars: Sidecars
    evaluation_url: str
    carry: tuple[str, ...]

    def write(self, key: str, raw: RawRecords, input: Input, reading: ReadSettings) -> None:
        # Two records can share a line, so their positions stand in for the lines.
        numbered = replace(raw, lines=list(range(len(raw.values))), rejects=[])
        records = normalize(numbered, input.columns, reading.task, input.shaping)
        unformatted: dict[int, Record] = {}
        seeks_overlaps = self.sidecars.overlaps and input.split == TRAIN
        if seeks_overlaps and input.shaping.prompt_format and self._evaluation.has_short_questions:
            shaping = replace(input.shaping, prompt_format=None)
            plain = normalize(numbered, input.columns, reading.task, shaping)
            unformatted = dict(zip(plain.lines, plain.values, strict=True))
        if NAMED_IMAGES not in records.counters:
            self._write(key, raw, records, input, unformatted)
            return
        files, size = (
            files_of(input, reading.storage, reading.spill_folder),
            reading.limits.unit_size,
        )
        for own, _, piece in pieces(key, records, lambda at: files(raw.lines[at]), size):
            if own not in reading.reusable:
                self._write(own, raw, piece, input, unformatted)

    def _write(
        self,
        key: str,
        raw: RawRecords,
        records: Records,
        input: Input,
        unformatted: dict[int, Record],
    ) -> None:
        def store(suffix: str, table: pa.Table) -> None:
            stream = arrow_stream(table, compression="zstd").to_pybytes()
            self.store.storage.write(self.store.url(key, suffix), stream + _checksum(stream))

        if self.sidecars.overlaps and input.split == TRAIN:
            plain = list(map(unformatted.get, records.lines, records.values))
            store(self.sidecars.overlaps, self._evaluation.overlaps(records.values, plain))
        if self.sidecars.signatures and input.split == TRAIN:
            store(self.sidecars.signatures, signatures_of(records.values))
        if self.sidecars.carried:
            originals = [raw.values[position] for position in records.lines]
            store(self.sidecars.carried, carried_texts(originals, self.carry))

    @cached_property
    def _evaluation(self) -> EvaluationIndex:
        return EvaluationIndex(read_table(self.store.storage, self.evaluation_url))


def is_intact(sidecar: bytes) -> bool:
    return len(sidecar) > 4 and sidecar[-4:] == _checksum(sidecar[:-4])


def _checksum(stream: bytes) -> bytes:
    return zlib.crc32(stream).to_bytes(4)
