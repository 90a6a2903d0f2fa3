"""Features that need a later transformers than the oldest that tokenloom installs with."""

from importlib.metadata import version

from tokenloom.transforms.core.errors import TokenloomError


def require_transformers(least: str, feature: str) -> None:
    """Raises under an earlier release than `least`, the oldest in which `feature` is right."""
    from packaging.version import Version

    if Version(found := version("transformers")) < Version(least):
        raise TokenloomError(
            f"{feature} can give wrong results with transformers {found}. "
            f"Use an environment that has transformers {least} or later."
        )
