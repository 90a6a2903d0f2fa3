"""Raw records through `normalize` and `RecordTokenizer`, with options as users spell them."""

import functools
from pathlib import Path

from tokenloom.pipeline.plan.tokenizer.export import export
from tokenloom.pipeline.plan.tokenizer.loading import ExportRequest
from tokenloom.pipeline.plan.tokenizer.staging import stage_tokenizer
from tokenloom.transforms.chat import BUILT_IN_TEMPLATE
from tokenloom.transforms.core import choices
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rules import Rules
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer, check_rules

ENCODERS = ["auto", "reference"]
_CHOICES = {
    "task": choices.Task,
    "truncation_mode": choices.TruncationMode,
    "overflow": choices.Overflow,
    "compat": choices.Compat,
    "train_on": choices.TrainOn,
    "special_tokens": choices.SpecialTokens,
    "encoder": choices.EncoderChoice,
}


@functools.cache
def staged(name):
    if not Path(name).is_dir():
        return stage_tokenizer(name, Storage())
    # The same without the subprocess, which would cost seconds for each made-up tokenizer.
    request = ExportRequest(
        name=str(name),
        location=str(name),
        built_in_template=BUILT_IN_TEMPLATE,
        folder=f"{name}-staged",
    )
    return export(request)


def rules_of(task, **options):
    options["task"] = task
    return Rules(**{k: _CHOICES[k](v) if k in _CHOICES else v for k, v in options.items()})


def records_of(raw, task):
    lines = list(range(1, len(raw) + 1))
    return normalize(RawRecords(list(raw), lines, [], len(raw)), {}, choices.Task(task))


def tokenize(name, task, raw, **options):
    rules = rules_of(task, **options)
    check_rules(staged(name), rules)
    return RecordTokenizer(staged(name), rules, Storage()).tokenize(records_of(raw, task))


def rows(name, task, *raw, **options):
    result = tokenize(name, task, raw, **options)
    assert result.rejects == []
    return result.rows.to_pylist()


def row(name, task, record, **options):
    (only,) = rows(name, task, record, **options)
    return only


def reasons(result):
    return [(reject.line, reject.reason) for reject in result.rejects]


def trained(row, column="labels"):
    return [label for label in row[column] if label != -100]


def chat(*contents, system=None):
    """User and assistant take turns."""
    messages = [{"role": "system", "content": system}] if system else []
    for position, content in enumerate(contents):
        messages.append({"role": ("user", "assistant")[position % 2], "content": content})
    return {"messages": messages}
