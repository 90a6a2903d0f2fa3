"""What the reading of a record has to know about the chat template. `chat/traits.py` finds it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TemplateTraits:
    """The defaults leave every record as it is."""

    # The variables that it shows, such as "documents". A field of that name becomes one.
    variables: tuple[str, ...] = ()
    # The variables that choose among its own words, such as "reasoning_effort". A field of that
    # name becomes one too, but its text is in no row.
    settings: tuple[str, ...] = ()
    # Pairs of a role and a key of the template's own that it reads on such a turn.
    turn_keys: tuple[tuple[str, str], ...] = ()
    # The tokenizer is a vision model's.
    shows_images: bool = False
    shows_tools: bool = False
    shows_calls: bool = False
    one_call_a_turn: bool = False
    # Without ids, or without a tool's name on its result, it fails, leaves a gap or pairs wrongly.
    needs_ids: bool = False
    needs_names: bool = False
    # It takes ids of nine characters, and refuses these.
    refuses_shorter_ids: bool = False
    refuses_longer_ids: bool = False
    # A result's text does not give its call's id, or its tool's name.
    hides_ids: bool = False
    hides_names: bool = False
    # The tag that it writes around a result, such as "tool_response".
    result_tag: str = ""
