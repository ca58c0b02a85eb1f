"""Classes of which one is good. Every other is a kind of defect, and is only scored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kerastrain.errors import InputError, suggest
from kerastrain.tasks.results import Doubts
from kerastrain.tasks.single_label.objective import ClassObjective
from kerastrain.tasks.single_label.targets import Classes
from kerastrain.tasks.task import Targets
from kerastrain.text import some

_GOOD_NAMES = ("good", "ok", "normal", "pass")


@dataclass(frozen=True)
class Parts(Classes):
    good: str | None = None

    task = "anomaly"

    @property
    def stored(self) -> dict[str, Any]:
        return {"name": self.task, "good": self.good}

    def numbers_for(self, other: Targets) -> np.ndarray | None:
        """Any other name is a defect, whether or not the model's data had that kind."""
        if not isinstance(other, Classes):
            return None
        names, own = [name.casefold() for name in other.classes], str(self.good).casefold()
        good = np.isin(names, [own] if own in names else _GOOD_NAMES)
        return np.where(good, self.classes.index(str(self.good)), len(self.classes))

    def only_scored(self, values: np.ndarray) -> np.ndarray:
        return values != self.classes.index(self.good) if self.good else np.zeros(len(values), bool)


def to_learn(targets: Targets, training: np.ndarray, task: str, good_class: str | None = None) -> Targets:
    """The measured targets for a --task. Under `auto`, training images of one class are good parts."""
    if targets.task in (Classes.task, Parts.task):
        present = [targets.classes[label] for label in np.unique(training)]
        if task == Parts.task or (task == "auto" and len(present) == 1):
            found = [name for name in present if len(present) == 1 or name.casefold() in _GOOD_NAMES]
            return Parts(targets.classes, good_class or (found[0] if len(found) == 1 else None))
    return targets.measured(training)


@dataclass(frozen=True)
class AnomalyObjective(ClassObjective):
    """Nothing is fitted to the labels, so no loss is used, and none is doubted."""

    targets: Parts

    learns_labels = False

    def require_learnable(self) -> None:
        good, classes = self.targets.good, self.targets.classes
        if good not in classes:
            hint = suggest(good or "", classes) or f" The classes are: {some(classes, 10)}."
            raise InputError(f"--good_class must name the class of the good parts.{hint}")

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Doubts:
        return Doubts(targets, np.zeros(len(targets)), np.zeros(len(targets), bool))
