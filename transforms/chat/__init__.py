"""Conversations to text, with the spans that are trained. Nothing here knows ids."""

from tokenloom.transforms.chat.renderer import ChatRenderer, renderer_for
from tokenloom.transforms.chat.sandbox import BUILT_IN_TEMPLATE
from tokenloom.transforms.chat.turn_boundaries import Rendered, Span

__all__ = ["BUILT_IN_TEMPLATE", "ChatRenderer", "Rendered", "Span", "renderer_for"]
