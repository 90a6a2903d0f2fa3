"""Plain text: each line that is not blank is a record, {"text": line}."""

from dataclasses import dataclass

from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.readers.cuts import LineFormat
from tokenloom.transforms.readers.errors import decode_text, too_large
from tokenloom.transforms.readers.format import Detected, FileStart
from tokenloom.transforms.readers.settings import Limits


@dataclass(frozen=True)
class PlainText(LineFormat):
    def parse(self, data: bytes, limits: Limits) -> RawRecords:
        lines = data.removesuffix(b"\n").split(b"\n") if data else []
        records = RawRecords([], [], [], len(lines))
        for number, line in enumerate(lines, 1):
            try:
                if len(line) > limits.max_record_size:
                    raise too_large(limits)
                text = decode_text(line).rstrip("\r").removeprefix("\ufeff")
            except Rejected as rejected:
                records.rejects.append(rejected.at(number))
                continue
            if text and not text.isspace():
                records.values.append({"text": text})
                records.lines.append(number)
        return records


def detect(sample: FileStart) -> Detected:
    return Detected(PlainText())
