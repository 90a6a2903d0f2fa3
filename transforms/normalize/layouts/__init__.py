"""Every layout. A record has the first that fits, so those that need more fields come first.

To add one, write a file that defines a `Layout`, and list it here.
"""

from tokenloom.transforms.normalize.layouts import (
    chat,
    document,
    instruction,
    kto,
    labelled_text,
    preference,
    prompt_completion,
    prompt_only,
    providers,
    scored,
    tree,
)

LAYOUTS = (
    prompt_only.OF_MESSAGES,
    *preference.LAYOUTS,
    kto.judged(prompt_completion.LAYOUT),
    kto.judged(instruction.LAYOUT),
    kto.judged(prompt_completion.WITH_OUTPUT),
    kto.judged(chat.LAYOUT),
    prompt_completion.LAYOUT,
    instruction.LAYOUT,
    prompt_completion.WITH_OUTPUT,
    *scored.LAYOUTS,
    chat.LAYOUT,
    labelled_text.LAYOUT,
    kto.judged(providers.GEMINI),
    kto.judged(providers.RESPONSES),
    kto.judged(instruction.WITH_QUERY),
    providers.GEMINI,
    providers.RESPONSES,
    instruction.WITH_QUERY,
    *tree.LAYOUTS,
    document.LAYOUT,
    kto.judged(instruction.WITH_INPUT),
    instruction.WITH_INPUT,
    *prompt_only.LAYOUTS,
)
