"""Goes when `train` has moved."""

import importlib
from typing import Any


def statement(scores: Any) -> str:
    return importlib.import_module("kerastrain.reports.expected").statement(scores)


findings: Any = None
