"""A model as evaluation and prediction see it, whether it came from a checkpoint or an export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import KerastrainError
from kerastrain.models.trained import TrainedModel

# About 32 images of 224 pixels: enough to keep the cores busy, in a few hundred MB of activations.
_PIXELS_PER_BATCH = 32 * 224 * 224
_MAX_BATCH = 512


@dataclass(frozen=True)
class Classifier:
    function: Callable[[tf.Tensor], Any]  # normalised images to log probabilities
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    provenance: dict[str, Any]

    @classmethod
    def of(cls, trained: TrainedModel) -> "Classifier":
        @tf.function(input_signature=[tf.TensorSpec((None, *trained.preprocessing.shape))], autograph=False)
        def function(images: tf.Tensor) -> tf.Tensor:
            return tf.nn.log_softmax(trained.network(images, training=False))

        return cls(function, trained.preprocessing, trained.classes, trained.provenance)

    @property
    def batch_size(self) -> int:
        return max(1, min(_MAX_BATCH, _PIXELS_PER_BATCH // self.preprocessing.image_size**2))

    def log_probabilities(self, images: tf.Tensor) -> np.ndarray:
        result = np.asarray(self.function(images))
        if not np.isfinite(result).all():
            raise KerastrainError(
                "The model's outputs are not finite numbers, so its training diverged. "
                "Use an earlier --checkpoint, or train again with a lower --learning_rate."
            )
        return result
