"""Tries the few candidates that suit the data, as --effort allows, and keeps the best.

Only training images are scored. A candidate replaces the one before it only when it is better by more than
a standard error on the same images, so the cheaper or safer one wins a tie.
"""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kerastrain.config.model import DEFAULT_WEIGHTS, SMALL_IMAGE_MODEL
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.models.precision import on_cpu
from kerastrain.models.pretrained import WeightsUnavailable, describe_pretrained
from kerastrain.records.dataset import DataSet
from kerastrain.records.splitting import folds
from kerastrain.runs.record import Candidate
from kerastrain.runs.resuming import Request, inherited
from kerastrain.significance import clearly_positive
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train import defaults
from kerastrain.workflows.train.cost import estimate
from kerastrain.workflows.train.frozen import FittedHead, embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan, make_plan, record_request
from kerastrain.workflows.train.trials import logits_of, trial_logits

log = logging.getLogger(__name__)

Picks = dict[str, Any]  # values by flag name

_LARGER_WEIGHTS = "facebook/dinov2-base"
_LARGER_COST = 3.8  # its FLOPs over the default's
# From this many small images, a network from scratch is good, and far quicker than their features.
_MANY_SMALL_IMAGES = 10_000
# Candidates are compared on about this many images, or this many of each class if that is more.
_SAMPLE, _SAMPLE_PER_CLASS = 1500, 10
_MOST_HELD_FOR_TRIAL = 500
_SETTLED = 0.95  # Above this score, the sample can hardly show that another candidate is better.
_POOR = 0.8  # Below it, the features may miss what matters, so photos are also tried from scratch.
_SCRATCH = {"pretrained": None, "model": SMALL_IMAGE_MODEL}


def search(request: Request, data: DataSet, cluster: Cluster) -> tuple[Plan, FittedHead | None]:
    """Plans a new run. Also returns the winner's fitted head, where that need not be fitted again."""
    values = inherited(request.folder, request.given)
    free = not {"model", "pretrained"} & values.keys()
    plan = make_plan(request, data, cluster)
    effort, small = plan.config.choice.effort, free and defaults.is_small(data)
    if effort == "low" or cluster.workers > 1 or request.objects.steer or defaults.steers_training(values):
        return plan, None
    if small and (plan.examples > _MANY_SMALL_IMAGES or defaults.narrows_to_scratch(values)):
        return plan, None
    if small and not _can_be_had(DEFAULT_WEIGHTS):
        return plan, None
    if not small and (not plan.config.choice.fit_head or defaults.is_run(str(plan.config.model.pretrained))):
        return plan, None

    record_request(request, plan)
    first: Picks = {"freeze": "backbone"}
    if small:
        first |= {"pretrained": DEFAULT_WEIGHTS, "image_size": enlarged(data)}
    return _Search(lambda picks: make_plan(request, data, cluster, picks), cluster, values, first).run(small)


def judge_fine_tuning(plan: Plan) -> None:
    """Adds how fine-tuning and the fitted head that it began from scored to the run's candidates."""
    folder, task = plan.folder, plan.task
    stored = folder.read_record()
    if not stored.candidates or not plan.config.choice.fit_head or plan.total_steps == 0:
        return
    if "validation" not in plan.data.manifest.splits:
        return
    stands = folder.checkpoints.choose("auto")[1].state["step"] == 0
    tuned = Predictor.of_run(folder, "last" if stands else "auto")
    merits = task.merit(logits_of(tuned, plan.data, "validation"), plan.data.catalog("validation").labels)
    row = Candidate("fine-tuned", float(merits.mean()), len(merits), "the validation split", not stands)
    folder.update_record(candidates=(*(one for one in stored.candidates if one.name != row.name), row))
    outcome = "did not beat the fitted head, which stands" if stands else "beat the fitted head"
    log.info("Fine-tuning %s. Its validation %s is %.3f.", outcome, task.merit_name, row.score)


class _Search:
    def __init__(
        self, plan_of: Callable[[Picks], Plan], cluster: Cluster, values: Mapping[str, Any], first: Picks
    ) -> None:
        self.started = time.perf_counter()
        self.plan_of, self.cluster, self.values = plan_of, cluster, values
        self.picks, self.plan = first, plan_of(first)
        self.embedder = embedder_for(self.plan)
        self.rows = _sample(self.plan, self.plan.fitted_splits)
        self.candidates: list[Candidate] = []
        effort, splits = self.plan.config.choice.effort, self.plan.data.manifest.splits
        self.free = not {"model", "pretrained", "freeze"} & values.keys()
        self.tunes = (effort == "high" or not on_cpu()) and "freeze" not in values and "validation" in splits

    def run(self, small: bool) -> tuple[Plan, FittedHead | None]:
        self.state_cost(small)
        if small and self.free and self.scratch_wins(favoured=True):
            return self.outcome(_SCRATCH, None)
        best = self.fit(self.plan, self.embedder)
        if not len(best.merits):  # There are too few images to compare anything on.
            return self.outcome(self.picks, best)
        name = _name(self.plan)
        for changes, _ in self.challengers():
            if best.merits.mean() > _SETTLED and self.plan.config.choice.effort != "high":
                break
            if "pretrained" in changes and not _can_be_had(changes["pretrained"]):
                continue
            plan = self.plan_of(self.picks | changes)
            tried = self.fit(plan, embedder_for(plan, best.embedder))
            if clearly_positive(best.losses - tried.losses) and tried.merits.mean() >= best.merits.mean():
                best, name, self.picks, self.plan = tried, _name(plan), self.picks | changes, plan
        self.embedder = best.embedder
        doubtful = self.free and not small and best.merits.mean() < _POOR
        if doubtful and self.plan.examples <= _MANY_SMALL_IMAGES and self.scratch_wins(favoured=False):
            return self.outcome(_SCRATCH, None)
        picks = self.picks | ({"freeze": "none"} if self.tunes else {})
        return self.outcome(picks, best, name)

    def challengers(self) -> Iterator[tuple[Picks, float]]:
        """Yields changes that may make the frozen features better, each with its cost over the first's."""
        config, (height, width) = self.plan.config, self.plan.data.manifest.median_size
        side, step = max(config.input.preprocessing.size), config.model.size_step
        depth = config.model.transformer_size[0]
        if config.model.facts and config.model.facts.patch_size and "pooled_blocks" not in self.values:
            yield {"pooled_blocks": tuple(sorted({max(1, depth * third // 3) for third in (1, 2)}))}, 1
        open_view = not {"resize", "crop_fraction", "image_size"} & self.values.keys()
        if open_view and max(height / width, width / height) >= 1.5:
            stretch = math.sqrt(height / width)
            size = tuple(max(1, round(side * factor / step)) * step for factor in (stretch, 1 / stretch))
            yield {"image_size": size}, 1
        elif open_view and self.plan.task.centred and not defaults.is_small(self.plan.data):
            brought = describe_pretrained(str(config.model.pretrained), config.model.model).settings
            if height != width or brought.get("crop_fraction", 1) < 1:
                yield {"resize": "crop", "crop_fraction": brought.get("crop_fraction", 1.0)}, 1
        if config.choice.effort != "high":
            return
        if open_view and min(height, width) >= 1.5 * side and config.input.preprocessing.size == (side, side):
            yield {"image_size": round(1.5 * side / step) * step}, 2.5
        if config.model.pretrained == DEFAULT_WEIGHTS and "pretrained" not in self.values:
            yield {"pretrained": _LARGER_WEIGHTS}, _LARGER_COST

    def fit(self, plan: Plan, embedder: Embedder) -> FittedHead:
        fitted = fit_frozen(dataclasses.replace(plan, rows=self.rows), embedder)
        if len(fitted.merits):
            self.note(_name(plan), fitted.merits, "cross-validation")
        return fitted

    def scratch_wins(self, *, favoured: bool) -> bool:
        """Trains a network from scratch and a head on the same images, and scores both on the others."""
        data, task = self.plan.data, self.plan.task
        catalog = data.catalog("train")
        count = max(3, len(catalog) // _MOST_HELD_FOR_TRIAL)
        held = folds(task.strata(catalog.labels), catalog.groups, count, self.plan.config.seed) == 0
        if held.all():
            return favoured
        # The features of a sample are enough for a head. The shards are shuffled, so the first rows are one.
        rest = np.flatnonzero(~held)[
            : max(_SAMPLE - _MOST_HELD_FOR_TRIAL, _SAMPLE_PER_CLASS * len(task.classes))
        ]
        head = fit_frozen(dataclasses.replace(self.plan, rows=rest), self.embedder).head
        features = self.embedder.of_data(data, "train", rows=np.flatnonzero(held))
        frozen = task.merit(features @ head.kernel + head.bias, catalog.labels[held])
        self.note(_name(self.plan), frozen, "a trial")
        scratch_plan = self.plan_of(_SCRATCH)
        log.info("Trying %s.", _name(scratch_plan))
        scratch = task.merit(trial_logits(scratch_plan, self.cluster, held), catalog.labels[held])
        self.note(_name(scratch_plan), scratch, "a trial")
        return not clearly_positive(frozen - scratch) if favoured else clearly_positive(scratch - frozen)

    def note(self, name: str, merits: np.ndarray, method: str) -> None:
        self.candidates.append(Candidate(name, float(merits.mean()), len(merits), method))
        measure = self.plan.task.merit_name
        log.info(
            "Tried %s: %s %.3f in %s on %s images.", name, measure, merits.mean(), method, f"{len(merits):,}"
        )

    def state_cost(self, small: bool) -> None:
        plan, data = self.plan, self.plan.data
        others = [cost for _, cost in self.challengers()]
        sample = len(data.catalog(*plan.fitted_splits)) if self.rows is None else len(self.rows)
        passes = data.manifest.num_examples * max([1, *others]) + sample * (
            sum(others) + 1 - max([1, *others])
        )
        flops = self.embedder.flops * passes
        extras = ["a network from scratch"] * (small and self.free) + ["fine-tuning"] * self.tunes
        log.info(
            "--effort=%s tries up to %d set(s) of pretrained features. Uncached, they cost %s%s.",
            *(plan.config.choice.effort, 1 + len(others), estimate(flops)),
            f"; it also tries {' and '.join(extras)}" if extras else "",
        )

    def outcome(
        self, picks: Picks, fitted: FittedHead | None, name: str = ""
    ) -> tuple[Plan, FittedHead | None]:
        plan = self.plan_of(picks)
        name = name or _name(plan)
        candidates = tuple(dataclasses.replace(one, kept=one.name == name) for one in self.candidates)
        if len(candidates) > 1:
            log.info("Keeping %s.", name)
        seconds = time.perf_counter() - self.started
        plan = dataclasses.replace(plan, candidates=candidates, search_seconds=seconds)
        return plan, fitted if self.rows is None else None


def _sample(plan: Plan, splits: tuple[str, ...]) -> np.ndarray | None:
    """The rows on which candidates are compared, or None for all."""
    size = max(_SAMPLE, _SAMPLE_PER_CLASS * len(plan.task.classes))
    return np.arange(size) if plan.data.manifest.splits[splits[0]].num_examples > size else None


def enlarged(data: DataSet) -> int:
    """The side at which DINOv2 sees small images: four times their own, in patches, from 98 to 224 px."""
    return 14 * min(max(round(4 * max(data.manifest.median_size) / 14), 7), 16)


def _can_be_had(weights: str) -> bool:
    try:
        describe_pretrained(weights)
    except WeightsUnavailable as error:
        log.warning("%s is not among the candidates. %s", weights, str(error).partition(". Check")[0] + ".")
        return False
    return True


def _name(plan: Plan) -> str:
    model, settings = plan.config.model, plan.config.input.preprocessing
    size = "x".join(map(str, dict.fromkeys(settings.size)))
    if model.pretrained is None:
        return f"{model.model} from scratch at {size} px"
    view = "centre crop" if settings.resize == "crop" else "whole picture"
    pooled = f", with blocks {' and '.join(map(str, model.pooled_blocks))}" if model.pooled_blocks else ""
    return f"frozen {model.pretrained} at {size} px, {view}{pooled}"
