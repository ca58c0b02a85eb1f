"""Brings losses and metrics, as users give them, to a float32 value for each example, and averages them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.tasks.task import Tally

Measure = Callable[[Any, Any], tf.Tensor]


def as_loss(loss: Any) -> Measure:
    """Takes a name, a Keras loss or a function; or a list or dict with one per output, and adds those."""
    if isinstance(loss, Mapping | list | tuple):
        keys = list(loss) if isinstance(loss, Mapping) else range(len(loss))
        parts = {key: as_loss(loss[key]) for key in keys}
        return lambda targets, outputs: sum(part(targets[key], outputs[key]) for key, part in parts.items())
    if isinstance(loss, str):
        loss = keras.losses.get(loss)
        if not isinstance(loss, keras.losses.Loss):
            return _per_example(lambda targets, outputs: loss(_lined_up(targets, outputs), outputs))
    if isinstance(loss, keras.losses.Loss):
        # Its own reduction would also divide by the number of replicas, which the step does.
        return _per_example(lambda targets, outputs: loss.call(tf.cast(targets, tf.float32), outputs))
    return _per_example(loss)


def as_metrics(metrics: Sequence[str | Measure] | Mapping[str, Measure], loss: Any) -> dict[str, Measure]:
    """Returns each metric by its name. `loss` tells "accuracy" how to read the outputs."""
    if not isinstance(metrics, Mapping):
        metrics = {getattr(metric, "__name__", str(metric)): metric for metric in metrics}  # type: ignore[misc]
    measures = {}
    for name, metric in metrics.items():
        metric = _accuracy(loss) if metric == "accuracy" else metric
        if not callable(metric) or isinstance(metric, keras.metrics.Metric):
            raise InputError(
                f"metrics: {name} must be 'accuracy' or a function of (targets, outputs), such as "
                "keras.metrics.mean_absolute_error."
            )
        measures[name] = _per_example(metric)
    return measures


def _accuracy(loss: Any) -> Measure:
    """One output, or a binary loss, means a yes or no for each output. Otherwise the highest one answers."""
    name = str(getattr(loss, "name", getattr(loss, "__name__", loss))).lower()
    threshold = 0.0 if getattr(loss, "from_logits", False) or "hinge" in name else 0.5

    def accuracy(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        if tf.nest.is_nested(outputs):
            raise InputError(
                "metrics: 'accuracy' needs a network with one output. For several, give a function of "
                "(targets, outputs) that picks one."
            )
        targets = tf.convert_to_tensor(targets)
        if outputs.shape.rank == 1 or outputs.shape[-1] == 1 or name.startswith(("binary", "bce")):
            return tf.reshape(tf.cast(targets, tf.float32) > 0.5, tf.shape(outputs)) == (outputs > threshold)
        if targets.shape.rank == outputs.shape.rank:
            targets = targets[..., 0] if targets.shape[-1] == 1 else tf.argmax(targets, -1)
        return tf.cast(targets, tf.int64) == tf.argmax(outputs, -1)

    return accuracy


def _lined_up(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Gives targets `[N]` the shape of outputs `[N, 1]`, as Keras's `compile` does for a loss's name."""
    targets = tf.convert_to_tensor(targets)
    return targets[..., None] if (targets.shape.rank, outputs.shape[1:]) == (1, [1]) else targets


def _per_example(function: Measure) -> Measure:
    def measure(targets: Any, outputs: Any) -> tf.Tensor:
        values = tf.cast(function(targets, outputs), tf.float32)
        if values.shape.rank == 0:
            return tf.fill(tf.shape(tf.nest.flatten(outputs)[0])[:1], values)
        return tf.reduce_mean(values, range(1, values.shape.rank)) if values.shape.rank > 1 else values

    return measure


class Counts:
    """A task's `Tally` summed over the validation batches. Every replica holds the whole sums."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.sums = tf.Variable(tf.zeros(tally.shape, tf.float64), trainable=False)

    def add(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds one step's counts, and returns the metrics so far."""
        self.sums.assign_add(tf.cast(counts, tf.float64))
        return self.tally.read(tf.identity(self.sums))

    def clear(self) -> None:
        self.sums.assign(np.zeros(self.sums.shape))


class Totals:
    """Running sums of each named value and, last, of the examples' weights.

    Every replica holds the whole sums, so one alone can save them.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        zeros = tf.zeros(len(self.names) + 1, tf.float64)
        self.sums = tf.Variable(zeros, trainable=False)
        # The sums never go back to zero, so any two readings give the mean between them.
        self.at_reset = tf.Variable(zeros, trainable=False)

    def add(self, sums: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds one step's sums, and returns the means since the last reset."""
        self.sums.assign_add(tf.cast(sums, tf.float64))
        since = self.sums - self.at_reset
        means = tf.cast(tf.math.divide_no_nan(since[:-1], since[-1]), tf.float32)
        return dict(zip(self.names, tf.unstack(means), strict=True))

    def reset(self) -> None:
        self.at_reset.assign(self.sums.numpy())

    def clear(self) -> None:
        for variable in (self.sums, self.at_reset):
            variable.assign(np.zeros(variable.shape))

    def read(self) -> list[float]:
        return self.sums.numpy().tolist()

    def means_since(self, earlier: Sequence[float]) -> dict[str, float | None]:
        """Returns the means since an `earlier` result of `read`, or None if every step was skipped."""
        *sums, count = np.subtract(self.read(), earlier).tolist()
        return {name: total / count if count else None for name, total in zip(self.names, sums, strict=True)}
