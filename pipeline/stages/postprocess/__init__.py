"""The postprocess stage: work across rows, over the shards of the units. It tokenizes nothing.

decontaminate -> dedup -> near dedup -> validation split -> mix -> shuffle -> pack -> pad -> profile
"""

from tokenloom.pipeline.stages.postprocess.stage import postprocess

__all__ = ["postprocess"]
