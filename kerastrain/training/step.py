"""One training step, in this order: forward, float32 loss, scale, backward, accumulate, sum across
replicas, check for overflow, unscale, clip, update, average."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.models.graph import every_layer
from kerastrain.models.precision import on_cpu
from kerastrain.tasks.task import Tally
from kerastrain.training import objectives, private
from kerastrain.training.averaging import Averager

log = logging.getLogger(__name__)

Logs = dict[str, tf.Tensor]
Gradients = list[tf.Tensor | None]

LEAST_LOSS_SCALE = 1.0
_MOST_LOSS_SCALE = 2.0**120  # Doubling must never reach infinity, from which halving cannot return.
_STATISTICS = ("moving_mean", "moving_variance")


class Counters:
    """Counts steps. These are not Keras weights, so a callback that restores weights leaves them alone."""

    def __init__(self) -> None:
        self.steps, self.skipped, self.skipped_in_a_row = (
            tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(3)
        )


class TrainStep(keras.Model):
    """Trains `network`, under `kerastrain.run_loop` or, on one device, `fit`. It needs no `compile`.

    A step that overflows is skipped, and changes nothing but the loss scale and the counters.
    To change the procedure, override `train_step`, `compute_gradients` or `example_losses`.

    Args:
        network: A built Keras model, with any inputs and outputs.
        loss: A name, Keras loss or function; or a list or dict with one for each output.
        optimizer: A Keras optimizer. Its clipping acts on the summed, unscaled gradients.
        metrics: "accuracy", or functions of (targets, outputs), whose means are logged. With one output
            unit or a binary loss, "accuracy" takes above 0.5 for yes, or above 0 if the loss takes logits.
        tally: Counts for validation metrics that are no mean over the examples, such as balanced accuracy.
        schedule: The learning rate as a function of the step, counted from 0, skipped or not.
        loss_scale: "dynamic", a fixed number, None, or "auto": dynamic if a layer computes in float16.
        sens: A factor on the gradients.
        micro_batches: Splits each batch into this many passes, to save memory.
        seed: With the step and the replica, decides the dropout masks.
        xla: Compiles the passes and the update. "auto" does so on an NVIDIA GPU unless ops must be
            deterministic, and leaves out the passes if a layer does not support it.
    """

    def __init__(
        self,
        network: keras.Model,
        loss: Any,
        optimizer: keras.optimizers.Optimizer | str,
        *,
        metrics: Sequence[str | objectives.Measure] | Mapping[str, objectives.Measure] = (),
        tally: Tally | None = None,
        schedule: Callable[[tf.Tensor], tf.Tensor] | None = None,
        averagers: Sequence[Averager] = (),
        loss_scale: str | float | None = "auto",
        initial_loss_scale: float = 32768.0,
        loss_scale_growth_steps: int = 2000,
        sens: float = 1.0,
        micro_batches: int = 1,
        seed: int = 0,
        xla: bool | str = False,
        name: str = "train_step",
    ) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        if not network.built:
            raise InputError("TrainStep needs a built network. Start it with keras.Input, or call it once.")
        self.network = network
        self.built = True
        self.schedule, self.sens, self.micro_batches, self.seed = schedule, sens, micro_batches, seed
        self.averagers = tuple(averagers)
        self._example_losses = objectives.as_loss(loss)
        self._measures = objectives.as_metrics(metrics, loss)
        self.counters = Counters()
        self.totals, self._test_totals = (objectives.Totals(["loss", *self._measures]) for _ in range(2))
        self._test_counts = objectives.Counts(tally) if tally else None

        layers = every_layer(network)
        # Synchronised BatchNorm talks to other replicas, which it cannot do in a loop or under XLA.
        self._synchronized = any(getattr(layer, "synchronized", False) for layer in layers)
        self.xla = _xla_suits_devices() if xla == "auto" else bool(xla)
        unsupported = [layer.name for layer in layers if xla == "auto" and not layer.supports_jit]
        if self.xla and unsupported:
            log.info("XLA does not support layer %s, so only the update is compiled.", unsupported[0])
        self._compiles_passes = self.xla and not self._synchronized and not unsupported
        # TensorFlow lets compiled code update mirrored variables on GPUs only.
        self._compiles_update = self.xla and (not tf.distribute.has_strategy() or _replicas_are_gpus())
        if loss_scale == "auto":
            loss_scale = "dynamic" if any(layer.compute_dtype == "float16" for layer in layers) else None
        self.fixed_loss_scale = None if loss_scale in (None, "dynamic") else float(loss_scale)

        optimizer = keras.optimizers.get(optimizer)
        if loss_scale is not None and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            scale = self.fixed_loss_scale or initial_loss_scale
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, scale, loss_scale_growth_steps)
        super().compile(optimizer=optimizer, auto_scale_loss=False, jit_compile=False)
        self.loss = loss
        private.skip_second_sum(self.inner_optimizer)
        if not optimizer.built:
            optimizer.build(network.trainable_variables)
        if self._compiles_update and self.scales_loss:
            optimizer.check_finite = _all_finite  # Keras's own check takes a kernel for each gradient.
        if self._compiles_update and tf.distribute.has_strategy():
            private.update_each_copy_alone(optimizer)

    @property
    def scales_loss(self) -> bool:
        return isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer)

    @property
    def inner_optimizer(self) -> keras.optimizers.Optimizer:
        return self.optimizer.inner_optimizer if self.scales_loss else self.optimizer

    def compile(self, **options: Any) -> None:
        """Takes only `fit`'s own options, such as `run_eagerly` and `steps_per_execution`."""
        if given := sorted({"optimizer", "loss", "metrics"} & set(options)):
            raise InputError(f"Give {' and '.join(given)} to TrainStep(...), not to compile().")
        loss = self.loss
        super().compile(**{"jit_compile": False, **options}, optimizer=self.optimizer, auto_scale_loss=False)
        self.loss = loss

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.network(inputs, training=training)

    def save(self, *arguments: Any, **options: Any) -> None:
        """Saves the network, so that Keras's ModelCheckpoint writes a file that loads anywhere."""
        self.network.save(*arguments, **options)

    def train_step(self, data: Any) -> Logs:
        """Takes `(inputs, targets)` or `(inputs, targets, weights)`. Returns the epoch's running means."""
        step = tf.identity(self.counters.steps)
        self._reseed(step)
        if self.schedule is not None:
            self.optimizer.learning_rate = self.schedule(step)
        before = [tf.identity(variable.value) for variable in self._statistics()]
        gradients, sums = self._accumulate(data)
        after = [tf.identity(variable.value) for variable in self._statistics()]
        gradients, sums, after = _sum_across_replicas((gradients, sums, after))
        update = (
            tf.function(self._update, jit_compile=True, autograph=False)
            if self._compiles_update
            else self._update
        )
        return update(step, gradients, sums, before, after)

    def compute_gradients(self, data: Any, share: tf.Tensor | float) -> tuple[Gradients, tf.Tensor]:
        """One forward and backward pass over data that makes up `share` of the step.

        Returns the scaled gradients, and the sums over the examples of the loss, each metric, and 1.
        """
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        # By itself the tape would record frozen layers too: Keras leaves their tf.Variables trainable.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in self.network.trainable_variables])
            outputs = self._forward(inputs, training=True)
            losses = self.example_losses(targets, outputs)
            if weights is not None:
                losses *= tf.cast(weights, tf.float32)
            losses = self._with_penalties(losses)
            scaled = self.optimizer.scale_loss(tf.reduce_mean(losses) * (share * self.sens))
        gradients = tape.gradient(scaled, self.network.trainable_variables)
        dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        return dense, self._sums(losses, targets, outputs, tf.ones_like(losses))

    def example_losses(self, targets: Any, outputs: Any) -> tf.Tensor:
        """Returns each example's loss as float32 `[N]`. The outputs have been cast to float32."""
        return self._example_losses(targets, outputs)

    def test_step(self, data: Any) -> Logs:
        inputs, targets, weights = keras.utils.unpack_x_y_sample_weight(data)
        outputs = self._forward(inputs, training=False)
        losses = self._with_penalties(self.example_losses(targets, outputs))
        weights = tf.ones_like(losses) if weights is None else tf.cast(weights, tf.float32)
        counted = self._test_counts
        counts = counted.tally.count(targets, outputs, weights) if counted else None
        sums, counts = _sum_across_replicas((self._sums(losses, targets, outputs, weights), counts))
        return (counted.add(counts) if counted else {}) | self._test_totals.add(sums)

    def reset_metrics(self) -> None:
        self.totals.reset()
        self.reset_test_metrics()

    def reset_test_metrics(self) -> None:
        self._test_totals.clear()
        if self._test_counts:
            self._test_counts.clear()

    def averaged_values(self) -> list[tuple[keras.Variable, tf.Tensor]]:
        """Returns the values that evaluation and the export use in place of the live weights."""
        pairs = (pair for averager in self.averagers for pair in averager.averaged())
        return list({id(variable): (variable, value) for variable, value in pairs}.values())

    @contextlib.contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Puts the averaged weights, if there are any, in the network for a while."""
        averaged = self.averaged_values()
        live = [variable.numpy() for variable, _ in averaged]
        for variable, value in averaged:
            variable.assign(value)
        try:
            yield
        finally:
            for (variable, _), value in zip(averaged, live, strict=True):
                variable.assign(value)

    def _forward(self, inputs: Any, *, training: bool) -> Any:
        outputs = self.network(inputs, training=training)
        return tf.nest.map_structure(lambda x: tf.cast(x, tf.float32) if x.dtype.is_floating else x, outputs)

    def _with_penalties(self, losses: tf.Tensor) -> tf.Tensor:
        return sum((tf.reduce_sum(tf.cast(penalty, tf.float32)) for penalty in self.network.losses), losses)

    def _sums(self, losses: tf.Tensor, targets: Any, outputs: Any, weights: tf.Tensor) -> tf.Tensor:
        values = [losses, *(measure(targets, outputs) for measure in self._measures.values())]
        return tf.reduce_sum(tf.math.multiply_no_nan(tf.stack([*values, tf.ones_like(losses)]), weights), 1)

    def _accumulate(self, data: Any) -> tuple[Gradients, tf.Tensor]:
        compute = (
            tf.function(self.compute_gradients, jit_compile=True)
            if self._compiles_passes
            else self.compute_gradients
        )
        if self.micro_batches == 1:
            return compute(data, 1 / _replicas())
        size = tf.shape(tf.nest.flatten(data)[0])[0]
        synchronized = self._synchronized and _replicas() > 1
        parts = self.micro_batches if synchronized else tf.minimum(self.micro_batches, size)

        def add_part(index: tf.Tensor, total: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            start, end = size * index // parts, size * (index + 1) // parts
            part = tf.nest.map_structure(lambda x: None if x is None else x[start:end], data)
            gradients, sums = compute(part, tf.cast((end - start) / (size * _replicas()), tf.float32))
            unused[:] = [gradient is None for gradient in gradients]
            added = (a if b is None else a + b for a, b in zip(total, [*gradients, sums], strict=True))
            return index + 1, [tf.ensure_shape(new, old.shape) for new, old in zip(added, total, strict=True)]

        unused: list[bool] = []
        total = [tf.zeros(variable.shape, variable.dtype) for variable in self.network.trainable_variables]
        total.append(tf.zeros(len(self.totals.names) + 1))
        if synchronized:
            for index in range(self.micro_batches):
                with tf.control_dependencies(total):  # One pass at a time, or no memory is saved.
                    _, total = add_part(tf.identity(index), total)
        else:
            _, total = tf.while_loop(
                lambda index, _: index < parts, add_part, (0, total), parallel_iterations=1
            )
        return [None if skip else value for skip, value in zip(unused, total, strict=False)], total[-1]

    def _statistics(self) -> list[keras.Variable]:
        """Returns the BatchNorm statistics, if a step may have to undo or average their change."""
        guarded = self.scales_loss or _replicas() > 1
        return [variable for variable in self.network.weights if guarded and variable.name in _STATISTICS]

    def _update(
        self,
        step: tf.Tensor,
        gradients: Gradients,
        sums: tf.Tensor,
        before: list[tf.Tensor],
        after: list[tf.Tensor],
    ) -> Logs:
        """Does all that follows the sum across replicas. `before` and `after` hold the statistics."""
        applied = self._apply(list(gradients), [sums, *after])
        for variable, old, new in zip(self._statistics(), before, after, strict=True):
            variable.assign(tf.where(applied, new / _replicas(), old))
        for averager in self.averagers:
            averager.update(applied, step)

        self.counters.steps.assign(step + 1)
        logs = self.totals.add(tf.where(applied, sums, 0.0))
        logs["batch_loss"] = sums[0] / sums[-1]
        logs["learning_rate"] = tf.convert_to_tensor(self.optimizer.learning_rate, tf.float32)
        if self.scales_loss:
            logs["loss_scale"] = tf.identity(self.optimizer.dynamic_scale.value)
            logs["skipped_steps"] = tf.identity(self.counters.skipped)
        return logs

    def _apply(self, gradients: Gradients, checked: list[tf.Tensor]) -> tf.Tensor:
        """Returns whether the update was made. `checked` must be finite too."""
        optimizer, variables = self.optimizer, self.network.trainable_variables
        if not self.scales_loss:
            optimizer.apply(gradients, variables)
            return tf.constant(True)
        # LossScaleOptimizer looks only at gradients, so other overflows are passed on as a NaN in one.
        finite = _all_finite(checked)
        last = max(index for index, gradient in enumerate(gradients) if gradient is not None)
        gradients[last] = tf.where(finite, gradients[last], float("nan"))
        updates = tf.identity(optimizer.iterations.value)
        optimizer.apply(gradients, variables)
        applied = tf.identity(optimizer.iterations.value) > updates

        # LossScaleOptimizer has no fixed mode and no floor of its own.
        bounded = tf.clip_by_value(optimizer.dynamic_scale.value, LEAST_LOSS_SCALE, _MOST_LOSS_SCALE)
        optimizer.dynamic_scale.assign(self.fixed_loss_scale or bounded)
        skipped = tf.cast(~applied, tf.int64)
        self.counters.skipped.assign_add(skipped)
        self.counters.skipped_in_a_row.assign((self.counters.skipped_in_a_row + 1) * skipped)
        return applied

    def _reseed(self, step: tf.Tensor) -> None:
        """Makes dropout a function of seed, step and replica; Keras gives all replicas one mask."""
        states = [variable for variable in self.network.variables if variable.name == "seed_generator_state"]
        if not states:
            return
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        key = tf.stack([self.seed + replica * 2**32, step])
        seeds = tf.random.stateless_uniform([len(states), 2], key, 0, 2**30, tf.int32, alg="philox")
        for state, seed in zip(states, tf.unstack(seeds), strict=True):
            state.assign(tf.cast(seed, state.dtype))


def _all_finite(values: Sequence[tf.Tensor | None]) -> tf.Tensor:
    flat = [tf.reshape(tf.cast(value, tf.float32), [-1]) for value in values if value is not None]
    return tf.reduce_all(tf.math.is_finite(tf.concat(flat, 0)))


def _xla_suits_devices() -> bool:
    """XLA is slower on a CPU, Apple's GPUs lack it, and some of its gradients have no deterministic form."""
    return not on_cpu() and sys.platform != "darwin" and not private.ops_are_deterministic()


def _replicas_are_gpus() -> bool:
    return all("GPU" in device for device in tf.distribute.get_strategy().extended.worker_devices)


def _replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def _sum_across_replicas(values: Any) -> Any:
    """Sums a whole structure, which may hold None, in one collective call."""
    if _replicas() == 1:
        return values
    flat = tf.nest.flatten(values)
    summed = iter(tf.distribute.get_replica_context().all_reduce("sum", [x for x in flat if x is not None]))
    return tf.nest.pack_sequence_as(values, [None if x is None else next(summed) for x in flat])
