"""Whether the installed TRL has the private parts that the trainers rest on."""

import inspect
import warnings
from importlib.util import find_spec

from tokenloom.transforms.core.errors import TokenloomError

TESTED = "1.20"
_REMEDY = f'Install the version that tokenloom is tested with: pip install "trl=={TESTED}.*"'
_PREPARE = ["self", "dataset", "processing_class", "args", "dataset_name"]


def require_trl() -> None:
    for name in ("torch", "trl"):
        if find_spec(name) is None:
            raise ModuleNotFoundError(
                f'tokenloom.trl needs {name}. Install tokenloom with its "trl" extra.', name=name
            )
    import trl

    for name in ("DPOTrainer", "KTOTrainer"):
        prepare = getattr(getattr(trl, name, None), "_prepare_dataset", None)
        if prepare is None or list(inspect.signature(prepare).parameters) != _PREPARE:
            raise incompatible(f"its {name} prepares datasets in another way")
    if not trl.__version__.startswith(f"{TESTED}."):
        warnings.warn(f"TRL {trl.__version__} is untested. {_REMEDY}", stacklevel=3)


def incompatible(reason: str) -> TokenloomError:
    import trl

    return TokenloomError(f"TRL {trl.__version__} does not fit tokenloom.trl: {reason}. {_REMEDY}")
