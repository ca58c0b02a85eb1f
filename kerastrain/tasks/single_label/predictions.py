"""`predict`'s rows: the most probable classes of each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerastrain.tasks.results import Prediction


@dataclass(frozen=True)
class Choice:
    class_name: str
    class_id: int
    probability: float


@dataclass(frozen=True)
class ClassPrediction(Prediction):
    top: tuple[Choice, ...] = ()  # the answer, and then the most probable others

    @property
    def text(self) -> str:
        return ", ".join(f"{choice.class_name} {choice.probability:.1%}" for choice in self.top)

    def cells(self) -> list[object]:
        return [value for choice in self.top for value in vars(choice).values()]

    def to_json(self) -> dict[str, Any]:
        top = [vars(choice) for choice in self.top]
        best = top[0] if top else {"class_name": None, "class_id": None, "probability": None}
        return best | {"top": top}


def columns(top_k: int) -> list[str]:
    endings = ["", *(f"_{place}" for place in range(2, top_k + 1))]
    return [name + ending for ending in endings for name in ("class_name", "class_id", "probability")]


def choices(outputs: Mapping[str, np.ndarray], classes: Sequence[str], top_k: int) -> tuple[Choice, ...]:
    others = np.arange(len(classes)) != outputs["class_id"]
    labels = np.lexsort((-outputs["log_probabilities"], others))[:top_k].tolist()
    probabilities = np.exp(outputs["log_probabilities"][labels], dtype=float).tolist()
    return tuple(map(Choice, (classes[label] for label in labels), labels, probabilities))
