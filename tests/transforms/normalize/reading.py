"""One record at a time through `detect_task` and `normalize`."""

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.normalize import detect_task, normalize

ASK = {"role": "user", "content": "Name a fruit."}
PLUM = {"role": "assistant", "content": "Plum."}
FIG = {"role": "assistant", "content": "Fig."}
BRIEF = {"role": "system", "content": "Be brief."}


def raw(*records):
    return RawRecords(list(records), list(range(1, len(records) + 1)), [], len(records))


def roles(columns):
    return {Role(role): field for role, field in columns.items()}


def detected(*records, task=Task.AUTO, **columns):
    return detect_task(raw(*records), roles(columns), task, "faq.csv")


def normalized(*records, task=None, **columns):
    return normalize(raw(*records), roles(columns), task or detected(*records, **columns))


def read(record, task=None, **columns):
    records = normalized(record, task=task, **columns)
    assert records.rejects == []
    return records.values[0]


def reason(record, task=Task.SFT, **columns):
    records = normalized(record, task=task, **columns)
    assert records.values == []
    return records.rejects[0].reason
