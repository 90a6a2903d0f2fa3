"""Every layout. A record has the first that fits, so those that need more fields come first."""

from tokenloom.transforms.normalize.layouts import (
    chat,
    document,
    instruction,
    kto,
    labelled_text,
    preference,
    prompt_completion,
)

LAYOUTS = (
    preference.AFTER_PROMPT,
    preference.AFTER_INSTRUCTION,
    preference.AFTER_MESSAGES,
    preference.AFTER_INPUT,
    preference.IMPLICIT,
    kto.AFTER_PROMPT,
    kto.AFTER_INSTRUCTION,
    kto.WITH_OUTPUT,
    kto.OF_MESSAGES,
    prompt_completion.LAYOUT,
    instruction.LAYOUT,
    prompt_completion.WITH_OUTPUT,
    chat.LAYOUT,
    labelled_text.LAYOUT,
    document.LAYOUT,
)
