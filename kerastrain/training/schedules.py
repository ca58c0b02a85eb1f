"""The learning rate as a function of the step."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from kerastrain.config.optimization import ScheduleConfig

log = logging.getLogger(__name__)

_ONE_CYCLE_RISE = 0.3


@dataclass(frozen=True)
class _Plan:
    """A schedule's settings, with every duration in steps."""

    config: ScheduleConfig
    total: int
    warmup: int
    steps_per_epoch: int

    @property
    def peak(self) -> float:
        return self.config.learning_rate

    @property
    def rest(self) -> int:
        return max(self.total - self.warmup, 1)

    def progress(self, step: tf.Tensor) -> tf.Tensor:
        """0 when warm-up ends, 1 when the run does."""
        return (step - self.warmup) / self.rest


_Curve = Callable[[_Plan, tf.Tensor], tf.Tensor]


def build_schedule(
    config: ScheduleConfig, total_steps: int, steps_per_epoch: int
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns the float32 rate for a step counted from 0, or for a tensor of steps."""
    plan = _Plan(config, total_steps, _warmup_steps(config, total_steps, steps_per_epoch), steps_per_epoch)
    if plan.warmup > total_steps:
        log.warning(
            "The run ends after %d of its %d warm-up steps, so the rate never reaches --learning_rate. "
            "Shorten the warm-up with --warmup_steps if that is not meant.",
            total_steps,
            plan.warmup,
        )
    rise, curve = _SCHEDULES[config.schedule]

    def rate(step: tf.Tensor) -> tf.Tensor:
        # float32 cannot count past 2**24.
        step = tf.cast(tf.minimum(step, total_steps), tf.float64)
        value = curve(plan, step)
        if plan.warmup:
            value = tf.where(step < plan.warmup, rise(plan, step), value)
        return tf.cast(value, tf.float32)

    return rate


def _warmup_steps(config: ScheduleConfig, total_steps: int, steps_per_epoch: int) -> int:
    if config.warmup_steps is not None:
        return config.warmup_steps
    if config.warmup_epochs is not None:
        return round(config.warmup_epochs * steps_per_epoch)
    fraction = config.warmup_fraction or (_ONE_CYCLE_RISE if config.schedule == "one_cycle" else 0)
    # However short the run, a share of it leaves one step at the peak.
    return max(min(round(fraction * total_steps), total_steps - 1), 0)


def _between(first: float, last: float, share: tf.Tensor) -> tf.Tensor:
    return first + (last - first) * share


def _eased(share: tf.Tensor) -> tf.Tensor:
    return (1 - tf.cos(math.pi * share)) / 2


def _straight_rise(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return _between(plan.config.start_rate, plan.peak, step / plan.warmup)


def _eased_rise(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return _between(plan.config.start_rate, plan.peak, _eased(step / plan.warmup))


def _early_rise(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return plan.peak * (step + 1) / plan.warmup


def _dropping(peak: float, drops: list[tuple[float, float]], step: tf.Tensor) -> tf.Tensor:
    rate = peak * tf.ones_like(step)
    for boundary, factor in drops:
        rate = tf.where(step < boundary, rate, rate * factor)
    return rate


def _constant(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return _dropping(plan.peak, [], step)


def _piecewise(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    config = plan.config
    boundaries = config.drop_at_steps or [round(e * plan.steps_per_epoch) for e in config.drop_at_epochs]
    factors = config.drop_factors * len(boundaries)  # a single factor serves every drop
    return _dropping(plan.peak, list(zip(boundaries, factors, strict=False)), step)


def _steps(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return _dropping(plan.peak, [(plan.total * tenths / 10, 0.1) for tenths in (3, 6, 8)], step)


def _poly(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return plan.peak * (1 - plan.progress(step)) ** 2


def _linear(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return _between(plan.peak, plan.config.end_rate, plan.progress(step))


def _linear_cosine(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    # As published, the cosine counts from step 0 and not from the end of warm-up.
    cosine = (1 + tf.cos(0.94 * math.pi * step / plan.rest)) / 2
    return plan.peak * ((plan.total - step) / plan.rest * cosine + 1e-5)


def _cosine(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    return _between(plan.peak, plan.config.end_rate, _eased(plan.progress(step)))


def _cyclical(plan: _Plan, step: tf.Tensor) -> tf.Tensor:
    config = plan.config
    # Warm-up takes the place of the first rise, so the rate does not jump when it ends.
    skipped = min(0.5, config.cycles) if plan.warmup else 0.0
    position = _between(skipped, config.cycles, plan.progress(step))
    cycle = tf.floor(position)
    height = (1 - tf.abs(2 * (position - cycle) - 1)) * config.cycle_decay**cycle
    return _between(config.start_rate, plan.peak, height)


# The rate during warm-up, and after it.
_SCHEDULES: dict[str, tuple[_Curve, _Curve]] = {
    "constant": (_straight_rise, _constant),
    "piecewise": (_straight_rise, _piecewise),
    "steps": (_straight_rise, _steps),
    "poly": (_straight_rise, _poly),
    "linear": (_straight_rise, _linear),
    "linear_cosine": (_early_rise, _linear_cosine),
    "cosine": (_straight_rise, _cosine),
    "one_cycle": (_eased_rise, _cosine),
    "cyclical": (_straight_rise, _cyclical),
}
