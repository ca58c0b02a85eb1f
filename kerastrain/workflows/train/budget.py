"""Holds a run's candidates to --max_megabytes and --max_milliseconds, before any of them is trained."""

import dataclasses
import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterable

import numpy as np

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.runs.record import Trial
from kerastrain.selection.candidates import Candidate, Job
from kerastrain.selection.search import name_of
from kerastrain.serving.footprint import measure
from kerastrain.workflows.train.frozen import embedder_for
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)

_BYTES_PER_WEIGHT = {"none": 4, "float16": 2, "int8": 1}
_LEANER = {"export_format": "litert", "quantize": "int8", "image_size": 128, "model": "fastnet"}
_DECISION_MEGABYTES = 0.01  # room for the calibration and thresholds, which are yet to be fitted

Figures = dict[str, float]  # `megabytes`, and `milliseconds` if the size leaves a reason to time it


class Budget:
    def __init__(self, job: Job, plan_of: Callable[[Candidate], Plan]) -> None:
        self.job, self.plan_of = job, plan_of
        self.measured: dict[str, Figures] = {}  # by the candidate's name

    def allows(self, candidate: Candidate, *, timed: bool = False) -> bool:
        """Unless `timed`, a network whose weights alone are too large is not converted."""
        return not self.job.limits or self._excess(self._figures(candidate, timed)) <= 1

    def first_allowed(self, candidates: Iterable[Candidate]) -> Candidate:
        if found := next(filter(self.allows, candidates), None):
            return found
        name, figures = min(self.measured.items(), key=lambda item: self._excess(item[1]))
        asked = " and ".join(f"--max_{unit}={limit:g}" for unit, limit in self.job.limits.items())
        untried = " or ".join(f"--{flag}={x}" for flag, x in _LEANER.items() if flag not in self.job.given)
        raise InputError(
            f"No model meets {asked}. The nearest is {name}, with {_in_words(figures)}. Raise the limit"
            + (f", or come nearer with {untried}." if untried else ".")
        )

    def with_figures(self, trials: Iterable[Trial]) -> tuple[Trial, ...]:
        """The trials with their sizes and times, and after them the candidates that were only measured."""
        scored = {
            one.name: dataclasses.replace(one, footprint=self.measured.get(one.name, {})) for one in trials
        }
        over = {name: found for name, found in self.measured.items() if self._excess(found) > 1}
        return *scored.values(), *(Trial(name, footprint=over[name]) for name in over if name not in scored)

    def _excess(self, figures: Figures) -> float:
        return max(figures.get(unit, 0) / limit for unit, limit in self.job.limits.items())

    def _figures(self, candidate: Candidate, timed: bool) -> Figures:
        """They are stored, since another timing could make a resumed search choose another model."""
        name, plan = name_of(candidate, self.job), self.plan_of(candidate)
        config = plan.config  # Candidates that would publish the same network share one measurement.
        parts = (config.model.for_inference(), config.input.preprocessing, config.serving)
        others = (config.model.pretrained, self.job.limits, plan.fitted_splits, plan.data.fingerprint)
        key = json.dumps([*(part.values() for part in parts), *others])
        path = plan.folder.trials / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if not path.exists() or (timed and "milliseconds" not in json.loads(path.read_text())):
            figures = self._measure(plan, timed)
            log.info("Measured %s: %s.", name, _in_words(figures))
            storage.write_json(path, figures)
        self.measured[name] = json.loads(path.read_text())
        return self.measured[name]

    def _measure(self, plan: Plan, timed: bool) -> Figures:
        """Counts every head that the fit may keep."""
        config = plan.config
        exact = dataclasses.replace(config, step=dataclasses.replace(config.step, precision="float32"))
        network = embedder_for(dataclasses.replace(plan, config=exact)).network
        network = network.with_heads(config.model.heads) if network.takes_heads else network
        least = network.model.count_params() * _BYTES_PER_WEIGHT[config.serving.quantize] / 1e6
        # Folding BatchNorm saves less than a tenth.
        if not timed and least > 1.1 * self.job.limits.get("megabytes", math.inf):
            return {"megabytes": least}
        kept, random = network.model.get_weights(), np.random.default_rng(0)
        try:  # A converter drops zeros, and stores equal weights once.
            network.model.set_weights([x if np.ptp(x) else x + random.random(x.shape) / 100 for x in kept])
            count = len(plan.data.catalog(*plan.fitted_splits))
            found = measure(network, config.input.preprocessing, plan.task, config.serving, count)
            return {"megabytes": found.megabytes + _DECISION_MEGABYTES, "milliseconds": found.milliseconds}
        finally:
            network.model.set_weights(kept)


def _in_words(figures: Figures) -> str:
    return " and ".join(f"{value:.3g} {unit}" for unit, value in figures.items())
