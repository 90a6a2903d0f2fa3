"""Any sft layout with a boolean {"label": ...}"""

from dataclasses import replace

from tokenloom.transforms.core.choices import Role, Task
from tokenloom.transforms.core.records import Completion, Conversation, Judged
from tokenloom.transforms.core.rejects import Reason, Rejected
from tokenloom.transforms.normalize.conversations import check_ends_with_answer, trained_from
from tokenloom.transforms.normalize.layout import Fields, Layout, Raw
from tokenloom.transforms.normalize.values import as_boolean, quoted


def judged(unjudged: Layout) -> Layout:
    def build(record: Raw, fields: Fields) -> Judged:
        desirable = as_boolean(record[fields.label])
        if desirable is None:
            detail = f"{quoted(fields.label)} is {quoted(record[fields.label])}"
            raise Rejected(Reason.INVALID_LABEL, f"{detail}, and must be true or false.")
        example = unjudged.build(record, fields)
        if isinstance(example, Conversation):
            return Judged(_judged_turns(example, fields), desirable)
        assert isinstance(example, Completion)
        return Judged(example, desirable)

    required = {**unjudged.required, Role.LABEL: ("label", "kto_tag")}
    return replace(unjudged, tasks=(Task.KTO,), required=required, build=build)


def _judged_turns(example: Conversation, fields: Fields) -> Conversation:
    """The chat with only what the label judges trained: a `completion`, or the last turn."""
    last = len(example.messages) - 1
    check_ends_with_answer(example.messages, fields.completion or fields.messages)
    if fields.completion:
        return example
    if last in example.untrained:
        detail = f"{quoted(fields.label)} judges the last turn, which is marked as not trained."
        raise Rejected(Reason.NOTHING_TO_TRAIN, detail)
    return trained_from(example, last)
