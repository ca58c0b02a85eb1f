"""The learning rate as a function of the step.

A schedule is a function of `(timeline, step)` here, and a row in `config.optimization.SCHEDULES`.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from kerastrain.config.optimization import SCHEDULES, ScheduleConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Timeline:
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
        """Returns 0 at the end of warm-up, rising to 1 at the end of the run."""
        return (step - self.warmup) / self.rest


def build_schedule(
    config: ScheduleConfig, total_steps: int, steps_per_epoch: int
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns the float32 rate for a step counted from 0, or for a tensor of steps."""
    timeline = _Timeline(
        config, total_steps, _warmup_steps(config, total_steps, steps_per_epoch), steps_per_epoch
    )
    if timeline.warmup > total_steps:
        log.warning(
            "The run ends after %d of its %d warm-up steps, so the rate never reaches --learning_rate. "
            "Shorten the warm-up with --warmup_steps if that is not meant.",
            total_steps,
            timeline.warmup,
        )
    kind = SCHEDULES[config.schedule]
    rise, curve = globals()[kind.rise], globals()[kind.curve]

    def rate(step: tf.Tensor) -> tf.Tensor:
        # float32 cannot count past 2**24.
        step = tf.cast(tf.minimum(step, total_steps), tf.float64)
        value = curve(timeline, step)
        if timeline.warmup:
            value = tf.where(step < timeline.warmup, rise(timeline, step), value)
        return tf.cast(value, tf.float32)

    return rate


def _warmup_steps(config: ScheduleConfig, total_steps: int, steps_per_epoch: int) -> int:
    if config.warmup_steps is not None:
        return config.warmup_steps
    if config.warmup_epochs is not None:
        return round(config.warmup_epochs * steps_per_epoch)
    fraction = config.warmup_fraction or SCHEDULES[config.schedule].warmup_fraction
    # However short the run, a share of it leaves one step at the peak.
    return max(min(round(fraction * total_steps), total_steps - 1), 0)


def _between(first: float, last: float, share: tf.Tensor) -> tf.Tensor:
    return first + (last - first) * share


def _eased(share: tf.Tensor) -> tf.Tensor:
    return (1 - tf.cos(math.pi * share)) / 2


def straight_rise(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return _between(timeline.config.start_rate, timeline.peak, step / timeline.warmup)


def eased_rise(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return _between(timeline.config.start_rate, timeline.peak, _eased(step / timeline.warmup))


def early_rise(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return timeline.peak * (step + 1) / timeline.warmup


def _dropping(peak: float, drops: list[tuple[float, float]], step: tf.Tensor) -> tf.Tensor:
    rate = peak * tf.ones_like(step)
    for boundary, factor in drops:
        rate = tf.where(step < boundary, rate, rate * factor)
    return rate


def constant(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return _dropping(timeline.peak, [], step)


def piecewise(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    config = timeline.config
    boundaries = config.drop_at_steps or [round(e * timeline.steps_per_epoch) for e in config.drop_at_epochs]
    factors = config.drop_factors * len(boundaries)  # a single factor serves every drop
    return _dropping(timeline.peak, list(zip(boundaries, factors, strict=False)), step)


def three_drops(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return _dropping(timeline.peak, [(timeline.total * tenths / 10, 0.1) for tenths in (3, 6, 8)], step)


def poly(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return timeline.peak * (1 - timeline.progress(step)) ** 2


def linear(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return _between(timeline.peak, timeline.config.end_rate, timeline.progress(step))


def linear_cosine(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    # As published, the cosine counts from step 0 and not from the end of warm-up.
    cosine = (1 + tf.cos(0.94 * math.pi * step / timeline.rest)) / 2
    return timeline.peak * ((timeline.total - step) / timeline.rest * cosine + 1e-5)


def cosine(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    return _between(timeline.peak, timeline.config.end_rate, _eased(timeline.progress(step)))


def cyclical(timeline: _Timeline, step: tf.Tensor) -> tf.Tensor:
    config = timeline.config
    # Warm-up takes the place of the first rise, so the rate does not jump when it ends.
    skipped = min(0.5, config.cycles) if timeline.warmup else 0.0
    position = _between(skipped, config.cycles, timeline.progress(step))
    cycle = tf.floor(position)
    height = (1 - tf.abs(2 * (position - cycle) - 1)) * config.cycle_decay**cycle
    return _between(config.start_rate, timeline.peak, height)
