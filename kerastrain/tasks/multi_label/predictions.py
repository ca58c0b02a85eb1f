"""`predict`'s rows: the selected tags of each image, and every tag's probability."""

from dataclasses import dataclass, field
from typing import Any

from kerastrain.tasks.results import Prediction


@dataclass(frozen=True)
class TagPrediction(Prediction):
    tags: tuple[str, ...] = ()  # most probable first
    probabilities: dict[str, float] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return ", ".join(f"{tag} {self.probabilities[tag]:.1%}" for tag in self.tags) or "no tag"

    def cells(self) -> list[object]:
        return ["; ".join(self.tags), *self.probabilities.values()]

    def to_json(self) -> dict[str, Any]:
        return {"tags": list(self.tags), "probabilities": self.probabilities}
