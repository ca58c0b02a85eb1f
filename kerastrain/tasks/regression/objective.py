"""Numbers are learnt by Huber's loss, in standard deviations. A wild value counts as not known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.regression.targets import Numbers
from kerastrain.tasks.results import Doubts
from kerastrain.tasks.task import Objective, PerExample
from kerastrain.tasks.vector import known_mean, split_known

if TYPE_CHECKING:
    import tensorflow as tf

# Beyond so many standard deviations an error's cost grows in a straight line, which keeps steps bounded.
_SQUARED_UP_TO = 3.0
# Gives a head's loss the curvature of a classifier's, for which the range of penalties is chosen.
_HEAD_CURVATURE = 0.1
_DOUBTED_DEVIATIONS, _SUSPECT_DEVIATIONS = 2.5, 4


@dataclass(frozen=True)
class NumberObjective(Objective):
    targets: Numbers

    best_metrics: ClassVar = {"loss": -1, "mae": -1}
    merit_name = "R2"
    mirrors = False
    unused_flags = (*LossConfig().values(), "top_k")
    # A crop changes a count, a size or a position, so only a sliver is cut away.
    flag_defaults: ClassVar = {"crop_area": (0.9, 1.0)}

    def loss(self, config: LossConfig, counts: Sequence[int]) -> PerExample:
        import tensorflow as tf

        def loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            wanted, known = split_known(self._standardised(self._tamed(targets)))
            error = known * tf.abs(logits - wanted)
            within = tf.minimum(error, _SQUARED_UP_TO)
            return tf.reduce_mean(within * (error - within / 2), -1)

        return loss

    def measures(self) -> dict[str, Any]:
        import tensorflow as tf

        def mae(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            targets, known = split_known(self._tamed(targets))
            total = tf.reduce_sum(known * tf.abs(self.targets.unscaled(logits) - targets), -1)
            return tf.math.divide_no_nan(total, tf.reduce_sum(known, -1))

        return {"mae": mae}

    def dense(self, targets: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        return super().dense(self._tamed(targets), answers)

    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = np.nan_to_num(logits - self._standardised(self.targets.tamed(targets)))
        within = errors.clip(-_SQUARED_UP_TO, _SQUARED_UP_TO)
        return _HEAD_CURVATURE * (within * (errors - within / 2)).sum(1), _HEAD_CURVATURE * within

    def best_constant(self, targets: np.ndarray) -> np.ndarray:
        return known_mean(self._standardised(self.targets.tamed(targets)), 0)

    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 1 - known_mean((logits - self._standardised(self.targets.tamed(targets))) ** 2, 1)

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Doubts:
        """The doubt is the image's largest error, in standard deviations of the usual error."""
        answers = self.targets.unscaled(logits).astype(float)
        errors = np.abs(answers - targets)
        # Of normal errors, 80% are within 1.28 deviations. The wrong labels are among the others.
        usual = np.array(
            [np.percentile(x[~np.isnan(x)], 80) / 1.28 if (x >= 0).any() else 0 for x in errors.T]
        )
        usual = np.maximum(usual, 1e-3 * self.targets.scaling[0])
        surprise = np.nan_to_num(errors / usual)
        step = 10 ** np.floor(np.log10(usual / 2))  # Further digits would only be noise.
        suggested = np.where(surprise > _DOUBTED_DEVIATIONS, np.round(answers / step) * step + 0.0, targets)
        return Doubts(suggested.astype(np.float32), surprise.max(1), surprise.max(1) > _SUSPECT_DEVIATIONS)

    def _tamed(self, targets: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        return tf.where(self.targets.beyond_reach(targets), np.float32("nan"), targets)

    def _standardised(self, targets: Any) -> Any:
        deviations, means = self.targets.scaling
        return (targets - means) / deviations
