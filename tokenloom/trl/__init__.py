"""TRL's DPO and KTO trainers, taking tokenloom's rows without tokenizing or cutting them again."""

from tokenloom.trl._version_check import require_trl

require_trl()

from tokenloom.trl._trainers import DPOTrainer, KTOTrainer  # noqa: E402

__all__ = ["DPOTrainer", "KTOTrainer"]
