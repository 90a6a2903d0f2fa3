from tests.pipeline.outputs import cli, copy_of, made

__all__ = ["cli", "copy_of", "made"]
