"""Out-of-fold predictions: each image's logits from weights that were not fitted to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.runs.checkpoints import Checkpoint


@dataclass(frozen=True)
class HeldOut:
    # The checkpoint that these logits can calibrate, if any: that of a fitted head.
    step: int | None
    splits: tuple[str, ...]
    rows: np.ndarray  # ascending positions in `data.catalog(*splits)`; a sample, if all would be too large
    logits: np.ndarray
    folds: np.ndarray  # the fold of each row
    patch_share: float = 0.0  # how much of a blend its patch heads carry; for a search, and not stored
    # From trials, for `Familiarity.ordinary`: these images' likeness to those that their network learnt.
    likeness: np.ndarray | None = None

    def write(self, path: Path) -> None:
        arrays = {"rows": self.rows, "logits": self.logits, "folds": self.folds}
        arrays |= {} if self.likeness is None else {"likeness": self.likeness}
        Checkpoint(arrays, {"step": self.step, "splits": self.splits}).write(path)

    @classmethod
    def read(cls, path: Path) -> "HeldOut":
        stored = Checkpoint.read(path)
        arrays: dict[str, Any] = stored.arrays
        return cls(stored.state["step"], tuple(stored.state["splits"]), **arrays)
