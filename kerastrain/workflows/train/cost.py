"""What a run cost, whether input or compute limited it, and what would make it faster."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import keras

from kerastrain.inference.embeddings import Embedder
from kerastrain.models.flops import forward_flops
from kerastrain.pipeline.reading import stored_bytes
from kerastrain.pipeline.tuning import cache_bytes
from kerastrain.runs.record import Cost
from kerastrain.text import duration
from kerastrain.training.context import Context
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)

_PASSES_PER_STEP = 3  # The backward pass costs about two forward passes.
_INPUT_BOUND, _WORTH_ADVICE_SECONDS = 0.1, 300


def run_cost(
    plan: Plan, network: keras.Model, context: Context, times: dict[str, Any], embedder: Embedder | None
) -> Cost:
    """The run's cost so far. With a frozen backbone, the speed and the wait are those of its features."""
    size, steps, seconds = plan.config.length.step_size, times["timed_steps"], times["step_seconds"]
    flops = _PASSES_PER_STEP * forward_flops(context.network if embedder else network) * size * context.step
    step_ms = 1000 * seconds / steps if steps else None
    if embedder is not None:
        features = features_cost(embedder, times["seconds"] + embedder.work.seconds)
        return dataclasses.replace(features, pflop=(features.pflop or 0) + flops / 1e15, step_ms=step_ms)
    if not steps:
        return Cost(flops / 1e15, times["seconds"])
    speed, wait = size * steps / seconds, times["input_seconds"] / seconds
    return Cost(flops / 1e15, times["seconds"], step_ms, speed, wait)


def features_cost(embedder: Embedder, seconds: float) -> Cost:
    """The cost of a run that took `seconds` in all. Cached features count for nothing."""
    work = embedder.work
    if not work.images:
        return Cost(0.0, seconds)
    pflop = embedder.flops * work.images / 1e15
    return Cost(pflop, seconds, None, work.images / seconds, work.waited / work.seconds)


def report_cost(plan: Plan, cost: Cost) -> None:
    frozen, wait = plan.config.model.freeze == "backbone", cost.input_wait
    line = f"Training took {duration(cost.train_seconds or 0)}"
    if cost.pflop:
        line += f" and {cost.pflop:.3g} PFLOP"
    if cost.step_ms is not None and not frozen:
        line += f": {cost.step_ms:.1f} ms a step, {cost.images_per_second:,.0f} images/s"
    log.info("%s.", line)
    if wait is not None and (cost.train_seconds or 0) >= _WORTH_ADVICE_SECONDS:
        limit, advise = ("input", _for_input) if wait > _INPUT_BOUND else ("compute", _for_compute)
        advice = "; ".join(advise(plan, frozen))
        log.info(
            "It was limited by %s (%.1f%% waiting for input). For speed, try: %s.", limit, 100 * wait, advice
        )


def _for_input(plan: Plan, frozen: bool) -> Iterator[str]:
    config = plan.config
    side = max(512, 2 * max(config.input.preprocessing.size))
    if max(plan.data.manifest.median_size) > 1.5 * side:
        yield f"--max_side={side} in a new run"
    if not frozen and stored_bytes(plan.data, "train") > cache_bytes(config.devices.cache_megabytes):
        yield "a larger --cache_megabytes"
    if not frozen and (config.input.augment.active or config.input.augment.mixes):
        yield "less augmentation"
    yield "more CPU cores"


def _for_compute(plan: Plan, frozen: bool) -> Iterator[str]:
    pretrained = plan.config.model.pretrained
    yield "a smaller --image_size"
    yield "a smaller --pretrained network" if pretrained else "a smaller --model"
    if pretrained and not frozen:
        yield "--freeze=backbone"
