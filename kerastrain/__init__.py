"""kerastrain: labelled images to a served model.

These names are the public API. Importing the package does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kerastrain.errors import InputError, Interrupted, KerastrainError
from kerastrain.runtime import load_tensorflow
from kerastrain.version import VERSION as __version__
from kerastrain.workflows.api import (
    audit,
    cache,
    compare,
    convert,
    dataset,
    doctor,
    embed,
    evaluate,
    export,
    inspect,
    label,
    load,
    predict,
    train,
)

if TYPE_CHECKING:
    from kerastrain.training.context import Context
    from kerastrain.training.loop import run_loop
    from kerastrain.training.step import TrainStep

__all__ = [
    "Context",
    "InputError",
    "Interrupted",
    "KerastrainError",
    "TrainStep",
    "__version__",
    "audit",
    "cache",
    "compare",
    "convert",
    "dataset",
    "doctor",
    "embed",
    "evaluate",
    "export",
    "inspect",
    "label",
    "load",
    "load_tensorflow",
    "predict",
    "run_loop",
    "train",
]

_NEED_TENSORFLOW = {"Context": "context", "TrainStep": "step", "run_loop": "loop"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TENSORFLOW:
        raise AttributeError(f"module 'kerastrain' has no attribute {name!r}")
    load_tensorflow()
    return getattr(importlib.import_module(f"kerastrain.training.{_NEED_TENSORFLOW[name]}"), name)
