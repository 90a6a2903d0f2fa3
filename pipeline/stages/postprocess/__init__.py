"""The postprocess stage: work across rows, over the shards of the units. It tokenizes nothing.

`stage.py` runs its jobs, and `tokenloom.transforms.postprocess` has its rules.
"""

from tokenloom.pipeline.stages.postprocess.stage import postprocess

__all__ = ["postprocess"]
