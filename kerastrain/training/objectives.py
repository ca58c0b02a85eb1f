"""Brings losses and metrics, as users give them, to one form: a float32 value for each example."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerastrain.errors import InputError

Measure = Callable[[Any, Any], tf.Tensor]


def accuracy(labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """Takes class numbers, or one row of weights per example."""
    if labels.shape.rank == 2 and labels.shape[-1] != 1:
        labels = tf.argmax(labels, -1)
    return tf.reshape(tf.cast(labels, tf.int64), [-1]) == tf.argmax(scores, -1)


def as_loss(loss: Any) -> Measure:
    """A name, a Keras loss or a function; or a list or dict of them, one per output, which are added."""
    if isinstance(loss, Mapping | list | tuple):
        keys = list(loss) if isinstance(loss, Mapping) else range(len(loss))
        parts = {key: as_loss(loss[key]) for key in keys}
        return lambda targets, outputs: sum(part(targets[key], outputs[key]) for key, part in parts.items())
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    if isinstance(loss, keras.losses.Loss):
        # Its own reduction would also divide by the number of replicas, which the step does.
        return _per_example(lambda targets, outputs: loss.call(tf.cast(targets, tf.float32), outputs))
    return _per_example(loss)


def as_metrics(metrics: Sequence[str | Measure] | Mapping[str, Measure]) -> dict[str, Measure]:
    if not isinstance(metrics, Mapping):
        metrics = {getattr(metric, "__name__", str(metric)): metric for metric in metrics}  # type: ignore[misc]
    measures = {}
    for name, metric in metrics.items():
        metric = accuracy if metric == "accuracy" else metric
        if not callable(metric) or isinstance(metric, keras.metrics.Metric):
            raise InputError(
                f"metrics: {name} must be 'accuracy' or a function of (targets, outputs), such as "
                "keras.metrics.mean_absolute_error."
            )
        measures[name] = _per_example(metric)
    return measures


def _per_example(function: Measure) -> Measure:
    def measure(targets: Any, outputs: Any) -> tf.Tensor:
        values = tf.cast(function(targets, outputs), tf.float32)
        if values.shape.rank == 0:
            return tf.fill(tf.shape(tf.nest.flatten(outputs)[0])[:1], values)
        return tf.reduce_mean(values, range(1, values.shape.rank)) if values.shape.rank > 1 else values

    return measure
