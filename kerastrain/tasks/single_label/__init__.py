"""One class for each image."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.single_label import predictions
from kerastrain.tasks.single_label.predictions import ClassPrediction
from kerastrain.tasks.single_label.scores import SingleLabelOutcomes, SingleLabelScores, collect, score
from kerastrain.tasks.task import Answered, Task

if TYPE_CHECKING:
    import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class SingleLabel(Task):
    # With `sigmoid`, each class was trained apart, and the probabilities are the sigmoids over their sum.
    activation: str = "softmax"

    name = "single_label"
    metrics = ("accuracy",)
    served = ("probabilities", "class_id")
    scores_type = SingleLabelScores

    def trained_with(self, config: LossConfig) -> Self:
        return dataclasses.replace(
            self, activation="sigmoid" if config.loss == "sigmoid_focal" else "softmax"
        )

    def loss(self, config: LossConfig, counts: Sequence[int]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        from kerastrain.tasks.single_label.losses import build_loss

        return build_loss(config, counts)

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        if self.activation == "sigmoid":
            logits = tf.math.log_sigmoid(logits)
        probabilities = tf.nn.softmax(logits)
        return {
            "probabilities": probabilities,
            "class_id": tf.argmax(probabilities, -1),
            "log_probabilities": tf.nn.log_softmax(logits),  # exact where a probability underflows
        }

    def text_outputs(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        return {"class_name": tf.gather(self.served_names, outputs["class_id"])}

    def collect(self, batches: Iterable[Answered]) -> SingleLabelOutcomes:
        return collect((outputs["log_probabilities"], labels, names) for outputs, labels, names in batches)

    def score(self, outcomes: SingleLabelOutcomes, split: str) -> SingleLabelScores:
        return score(outcomes, self.classes, split)

    def describe(self, target: np.ndarray) -> str:
        return self.classes[int(target)]

    def prediction(
        self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int
    ) -> ClassPrediction:
        if isinstance(outputs, str):
            return ClassPrediction(filename, error=outputs)
        return ClassPrediction(filename, predictions.choices(outputs, self.classes, top_k))

    def prediction_columns(self, top_k: int) -> list[str]:
        return predictions.columns(top_k)
