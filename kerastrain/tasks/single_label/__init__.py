"""One class for each image."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.single_label.scores import Outcomes, Scores, collect, score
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

    def collect(self, batches: Iterable[Answered]) -> Outcomes:
        return collect((outputs["log_probabilities"], labels, names) for outputs, labels, names in batches)

    def score(self, outcomes: Outcomes, split: str) -> Scores:
        return score(outcomes, self.classes, split)
