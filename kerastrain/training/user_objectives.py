"""Fits the losses and metrics that are passed to `train` to our targets and logits."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.tasks import Task


def for_logits(objective: Any, task: Task) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Makes a loss or metric a function of our targets and logits.

    The user's own function gets the targets and unscaled logits. One of Keras's gets what it expects.
    """
    name, function = _name_of(objective), _as_function(objective)
    unscaled = task.targets.unscaled
    if not getattr(objective, "__module__", "").startswith("keras."):
        return lambda targets, logits: function(targets, unscaled(logits))
    wants_logits = hasattr(objective, "get_config") and objective.get_config().get("from_logits")

    def measure(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        answers = task.decision.outputs(logits)[task.decision.served[0]]
        if "sparse" not in name:
            targets = task.objective.dense(targets, answers)
        elif targets.shape.rank > 1:
            raise InputError(
                f"{name} is for one class an image, so it cannot take tags, numbers, or labels mixed by "
                "mixup or cutmix. Give one that is not `sparse`."
            )
        return function(targets, unscaled(logits) if wants_logits else answers)

    return measure


def metrics_for_logits(metrics: Any, task: Task) -> dict[str, Any]:
    """The task's own metrics, then the user's: one, a list, or a dict by name."""
    if not isinstance(metrics, Mapping):
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        metrics = {_label_of(metric): metric for metric in listed}
    own = task.objective.measures()
    return own | {name: for_logits(_known(one), task) for name, one in metrics.items() if name not in own}


def _known(metric: Any) -> Any:
    try:
        return keras.metrics.get(metric) if isinstance(metric, str) else metric
    except ValueError as error:
        raise InputError(f"metrics: Keras has no metric called {metric!r}. Pass a function.") from error


def _label_of(objective: Any) -> str:
    return getattr(objective, "name", None) or getattr(objective, "__name__", str(objective))


def _name_of(objective: Any) -> str:
    return getattr(objective, "__name__", type(objective).__name__).lower()


def _as_function(objective: Any) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    if isinstance(objective, keras.losses.Loss):
        # Its own reduction would also divide by the number of replicas, which the step does.
        return lambda targets, outputs: objective.call(tf.cast(targets, tf.float32), outputs)
    if isinstance(objective, keras.metrics.Mean):

        def batch_mean(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
            empty = [tf.zeros(variable.shape, variable.dtype) for variable in objective.variables]
            return objective.stateless_result(objective.stateless_update_state(empty, targets, outputs))

        return batch_mean
    if not callable(objective) or isinstance(objective, keras.metrics.Metric | type):
        raise InputError(
            f"{_label_of(objective)} is not a mean over examples. Pass a function of (targets, logits), or "
            "an instance of a Keras loss or of a metric such as keras.metrics.SparseTopKCategoricalAccuracy."
        )
    return objective
