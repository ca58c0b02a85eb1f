"""The compiled inner loop: runs steps on every replica and brings their logs back."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from kerastrain.training.step import TrainStep

Logs = dict[str, float]


class Runner:
    def __init__(self, model: TrainStep, *, eager: bool) -> None:
        self._model, self._strategy = model, model.distribute_strategy
        # AutoGraph takes seconds, and only a subclass can need it.
        compiled = tf.function(autograph=type(model) is not TrainStep, reduce_retracing=True)
        self._train, self._test = (
            (step if eager else compiled(step)) for step in (self._train_on_replicas, self._test_on_replicas)
        )
        self._fetch_and_train, self._train_many = compiled(self._timed_step), compiled(self._steps)

    def train_on(self, batch: Any) -> Logs:
        return _plain(self._train(batch))

    def test_on(self, batch: Any) -> Logs:
        return _plain(self._test(batch))

    def train(self, batches: Iterator[Any], count: int) -> tuple[Logs, float]:
        """Runs exactly `count` steps in one call. Returns the last logs, and the wait for input."""
        logs, waited = self._train_many(batches, tf.constant(count))
        return _plain(logs), float(waited)

    def _train_on_replicas(self, batch: Any) -> Any:
        return self._on_replicas(self._model.train_step, batch)

    def _test_on_replicas(self, batch: Any) -> Any:
        return self._on_replicas(self._model.test_step, batch)

    def _on_replicas(self, step: Callable[[Any], Any], batch: Any) -> Any:
        # The step sums across replicas itself, so the first has the whole result.
        return self._strategy.experimental_local_results(self._strategy.run(step, (batch,)))[0]

    def _timed_step(self, batches: Iterator[Any]) -> tuple[Any, tf.Tensor]:
        asked = tf.timestamp()
        with tf.control_dependencies([asked]):
            batch = next(batches)
        with tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)):
            waited = tf.timestamp() - asked
        with tf.control_dependencies([waited]):  # or the clock may be read only after the step
            return self._train_on_replicas(batch), waited

    def _steps(self, batches: Iterator[Any], count: tf.Tensor) -> tuple[Any, tf.Tensor]:
        def body(done: tf.Tensor, logs: Any, waited: tf.Tensor) -> tuple[tf.Tensor, Any, tf.Tensor]:
            logs, wait = self._fetch_and_train(batches)
            return done + 1, logs, waited + wait

        outputs = self._fetch_and_train.get_concrete_function(batches).structured_outputs
        zeros = tf.nest.map_structure(lambda output: tf.zeros(output.shape, output.dtype), outputs)
        return tf.while_loop(lambda done, *_: done < count, body, (0, *zeros), parallel_iterations=1)[1:]


def timed_next(batches: Iterator[Any]) -> tuple[Any, float]:
    asked = time.perf_counter()
    return next(batches), time.perf_counter() - asked


def _plain(logs: dict[str, tf.Tensor]) -> Logs:
    return {name: tf.convert_to_tensor(value).numpy().tolist() for name, value in logs.items()}
