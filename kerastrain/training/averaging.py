"""Running averages of the weights: Lookahead, a moving average (EMA), and a plain mean (SWA).

Every replica keeps its own copy and makes the same change to it, so nothing here crosses replicas.
"""

import abc
import logging
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.optimization import AveragingConfig

log = logging.getLogger(__name__)

_LOOKAHEAD_DECAY = 0.5
_RAMPED_DECAY_PER_STEP = 0.95  # from airbench, arXiv:2404.00498
_SWA_SNAPSHOTS = 10
_MOST_UNTRAINED = 0.05  # An average that ends with more of the first weights than this is reported.


class Averager(abc.ABC):
    """A float32 shadow of some variables. Build it, under the strategy, once they hold their first values."""

    def __init__(self, name: str, sources: Sequence[keras.Variable]) -> None:
        self.name = name
        self._sources = list(sources)
        self.variables: list[keras.Variable] = []
        self._count = self._add("count", np.int64(0))
        self._shadows = [
            self._add(f"shadow_{index}", source.numpy().astype(np.float32))
            for index, source in enumerate(self._sources)
        ]

    @abc.abstractmethod
    def update(self, applied: tf.Tensor, step: tf.Tensor) -> None:
        """Call on each replica after attempted update number `step`, from 0. A skipped one is ignored."""

    def averaged(self) -> list[tuple[keras.Variable, tf.Tensor]]:
        """Returns the values to evaluate and export in place of the live ones, once there are any."""
        if not self._ready():
            return []
        return [
            (source, tf.cast(_read(shadow), source.dtype))
            for source, shadow in zip(self._sources, self._shadows, strict=True)
        ]

    def _ready(self) -> bool:
        return bool(self._count.numpy())

    def _add(self, name: str, value: np.ndarray | np.int64) -> keras.Variable:
        with keras.name_scope(self.name):
            variable = keras.Variable(value, dtype=value.dtype.name, trainable=False, name=name)
        self.variables.append(variable)
        return variable

    def _follow(self, share: tf.Tensor) -> None:
        """Moves each shadow this share of the way to its source."""
        for source, shadow in zip(self._sources, self._shadows, strict=True):
            gap = _read(shadow) - tf.cast(_read(source), tf.float32)
            tf.raw_ops.ResourceApplyGradientDescent(var=shadow.value.handle, alpha=share, delta=gap)


class Lookahead(Averager):
    """Every few applied updates the slow weights move towards the live ones, which restart from there."""

    def __init__(self, config: AveragingConfig, network: keras.Model, total_steps: int) -> None:
        self._ramp = config.lookahead_ramp
        super().__init__("lookahead", _learned(network) if self._ramp else network.trainable_variables)
        self._period = config.lookahead_steps
        self._total_steps = total_steps
        usual = _RAMPED_DECAY_PER_STEP**self._period if self._ramp else _LOOKAHEAD_DECAY
        self._decay = usual if config.lookahead_decay is None else config.lookahead_decay

    def update(self, applied: tf.Tensor, step: tf.Tensor) -> None:
        count = _read(self._count) + tf.cast(applied, tf.int64)
        _write(self._count, count)
        due, decay = tf.equal(count % self._period, 0), tf.constant(self._decay)
        if self._ramp:
            due |= tf.equal(step, self._total_steps - 1)
            decay *= tf.minimum(tf.cast(step + 1, tf.float32) / self._total_steps, 1) ** 3

        def pull() -> None:
            self._follow(1 - decay)
            for source, shadow in zip(self._sources, self._shadows, strict=True):
                _write(source, _read(shadow))

        tf.cond(tf.logical_and(applied, due), pull, lambda: None)

    def _ready(self) -> bool:
        return False  # it acts on the live weights


class MovingAverage(Averager):
    def __init__(self, config: AveragingConfig, network: keras.Model) -> None:
        super().__init__("ema", _learned(network))
        self._decay = config.ema_decay
        self._warmup = config.ema_warmup

    def update(self, applied: tf.Tensor, step: tf.Tensor) -> None:
        def advance() -> None:
            count, share = _read(self._count), tf.constant(1 - self._decay)
            if self._warmup:  # a decay of (1 + n) / (10 + n), so the first weights are soon forgotten
                share = tf.maximum(share, 9 / (10 + tf.cast(count, tf.float32)))
            self._follow(share)
            _write(self._count, count + 1)

        tf.cond(applied, advance, lambda: None)


class StochasticAverage(Averager):
    """The mean of evenly spaced snapshots, counted back from the last step so that it is one of them."""

    def __init__(self, network: keras.Model, *, start: int, period: int, total_steps: int) -> None:
        super().__init__("swa", _learned(network))
        self._start, self._period, self._last = start, period, total_steps - 1
        # Lengthening a run moves the start past this, and the mean begins again.
        self._first = self._add("first_step", np.int64(-1))

    def update(self, applied: tf.Tensor, step: tf.Tensor) -> None:
        step = tf.cast(step, tf.int64)

        def snapshot() -> None:
            first = _read(self._first)
            begun = first >= self._start
            count = _read(self._count) * tf.cast(begun, tf.int64) + 1
            self._follow(1 / tf.cast(count, tf.float32))
            _write(self._count, count)
            _write(self._first, tf.where(begun, first, step))

        due = (step >= self._start) & tf.equal((self._last - step) % self._period, 0)
        tf.cond(tf.logical_and(applied, due), snapshot, lambda: None)

    def _ready(self) -> bool:
        return bool(self._first.numpy() >= self._start)


def build_averagers(
    config: AveragingConfig, network: keras.Model, total_steps: int, steps_per_epoch: int
) -> list[Averager]:
    """Returns the averagers in the order to update them. A later one's values replace an earlier one's."""
    _warn_if_too_slow(config, total_steps)
    averagers: list[Averager] = []
    if config.lookahead_steps:
        averagers.append(Lookahead(config, network, total_steps))
    if config.ema_decay:
        averagers.append(MovingAverage(config, network))
    if config.swa_start is not None:
        start = min(round(config.swa_start * total_steps), max(total_steps - 1, 0))
        usual = max(min(steps_per_epoch, (total_steps - start) // _SWA_SNAPSHOTS), 1)
        period = config.swa_every_steps or usual
        averagers.append(StochasticAverage(network, start=start, period=period, total_steps=total_steps))
    return averagers


def _warn_if_too_slow(config: AveragingConfig, total_steps: int) -> None:
    left = config.ema_decay**total_steps
    if not config.ema_warmup and left > _MOST_UNTRAINED:
        log.warning(
            "--ema_decay=%g is too slow for %d steps: the average that is evaluated and exported will "
            "still be %.0f%% the untrained weights. Add --ema_warmup, or lower --ema_decay.",
            *(config.ema_decay, total_steps, 100 * left),
        )
    if config.lookahead_steps and not config.lookahead_ramp:
        pulls, decay = total_steps // config.lookahead_steps, config.lookahead_decay or 0
        if pulls and decay > _LOOKAHEAD_DECAY and decay**pulls > _MOST_UNTRAINED:
            log.warning(
                "--lookahead_decay=%g is too slow for %d steps: each of the %d pulls undoes that share of "
                "what was learnt since the last. Lower it; 0.5 is usual.",
                *(decay, total_steps, pulls),
            )


def _learned(network: keras.Model) -> list[keras.Variable]:
    """Returns the trainable weights and statistics. Frozen layers never change, so they are left out."""
    frozen = {id(weight) for layer in network.layers if not layer.trainable for weight in layer.weights}
    state = [v for v in network.non_trainable_weights if id(v) not in frozen and "float" in v.dtype]
    return [*network.trainable_variables, *state]


def _read(variable: keras.Variable) -> tf.Tensor:
    return tf.convert_to_tensor(variable.value)


def _write(variable: keras.Variable, value: tf.Tensor) -> None:
    # Through the handle, a replica writes its own copy whatever the variable's aggregation.
    tf.raw_ops.AssignVariableOp(resource=variable.value.handle, value=tf.cast(value, variable.dtype))
