"""Runs Jinja templates, which are untrusted code."""

from tokenloom.transforms.chat.sandbox.template import BUILT_IN_TEMPLATE, Template, TemplateStopped

__all__ = ["BUILT_IN_TEMPLATE", "Template", "TemplateStopped"]
