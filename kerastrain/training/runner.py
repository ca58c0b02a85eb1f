"""The compiled inner loop: runs steps on every replica and brings their logs back."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import tensorflow as tf

from kerastrain.errors import KerastrainError
from kerastrain.models.precision import on_cpu
from kerastrain.training.step import TrainStep

Logs = dict[str, float]
# A data set of global batches, or a function that makes each worker's data set of per-replica batches.
Source: TypeAlias = tf.data.Dataset | Callable[[tf.distribute.InputContext], tf.data.Dataset]

_XLA_WORDS = re.compile(r"XLA|tf2xla|ptxas|PTX|libdevice|\bHLO\b|JIT compilation")


class Runner:
    def __init__(self, model: TrainStep, *, eager: bool, prepare: Callable[[Any], Any] | None) -> None:
        self.eager = eager
        self._model, self._strategy = model, model.distribute_strategy
        # AutoGraph takes seconds, and only a subclass can need it.
        compiled = tf.function(autograph=type(model) is not TrainStep, reduce_retracing=True)
        self._train, self._test = (
            (step if eager else compiled(step)) for step in (self._train_on_replicas, self._test_on_replicas)
        )
        self._fetch_and_train, self._train_many = compiled(self._timed_step), compiled(self._steps)
        self._prepare = prepare and tf.function(
            lambda batch: self._strategy.run(prepare, (batch,)), autograph=False, reduce_retracing=True
        )

    def on_devices(self, source: Source) -> Any:
        """Returns the batches, divided among the replicas and copied to their devices ahead of time."""
        if isinstance(source, tf.data.Dataset):
            batches = self._strategy.experimental_distribute_dataset(source)
        else:
            batches = self._strategy.distribute_datasets_from_function(source)
        if isinstance(batches, tf.data.Dataset) and not on_cpu():  # Only real strategies copy ahead.
            return batches.apply(tf.data.experimental.prefetch_to_device("/GPU:0", 2))
        return batches

    def prepared(self, batch: Any) -> Any:
        return self._prepare(batch) if self._prepare else batch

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
            return self._train_on_replicas(self.prepared(batch)), waited

    def _steps(self, batches: Iterator[Any], count: tf.Tensor) -> tuple[Any, tf.Tensor]:
        def body(done: tf.Tensor, logs: Any, waited: tf.Tensor) -> tuple[tf.Tensor, Any, tf.Tensor]:
            logs, wait = self._fetch_and_train(batches)
            return done + 1, logs, waited + wait

        outputs = self._fetch_and_train.get_concrete_function(batches).structured_outputs
        zeros = tf.nest.map_structure(lambda output: tf.zeros(output.shape, output.dtype), outputs)
        return tf.while_loop(lambda done, *_: done < count, body, (0, *zeros), parallel_iterations=1)[1:]


@contextlib.contextmanager
def naming_xla(model: TrainStep) -> Iterator[None]:
    """Turns a failure to compile the step into a message that says how to do without."""
    try:
        yield
    except tf.errors.OpError as error:
        cause = next((line for line in error.message.splitlines() if _XLA_WORDS.search(line)), None)
        if not model.xla or not cause or isinstance(error, tf.errors.ResourceExhaustedError):
            raise
        cause = re.sub(r" __inference_\S+|\{\{.*?\}\}", "", cause).strip().rstrip(".")[:400]
        raise KerastrainError(
            f"XLA cannot compile this network's step: {cause}. Add --xla=false (in Python, xla=False)."
        ) from error


def timed_next(batches: Iterator[Any]) -> tuple[Any, float]:
    asked = time.perf_counter()
    return next(batches), time.perf_counter() - asked


def _plain(logs: dict[str, tf.Tensor]) -> Logs:
    return {name: tf.convert_to_tensor(value).numpy().tolist() for name, value in logs.items()}
