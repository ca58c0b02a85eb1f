"""Plans a new run: fits the candidates that the search asks for, on one sample and the same folds."""

import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Iterable

import numpy as np

from kerastrain.inference.embeddings import Embedder
from kerastrain.records.dataset import DataSet
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.resuming import Request
from kerastrain.selection.candidates import Candidate, Fit
from kerastrain.selection.features import estimate
from kerastrain.selection.search import sample_rows, search
from kerastrain.selection.table import first_candidate, list_rivals, starting_candidates, student_of
from kerastrain.training.heads.blend import blend_flops
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train.budget import Budget
from kerastrain.workflows.train.frozen import FittedHead, embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan, job_for, new_plan, record_request
from kerastrain.workflows.train.teaching import with_teacher
from kerastrain.workflows.train.trials import enough_trials, trial_folds

log = logging.getLogger(__name__)


def choose(request: Request, data: DataSet, cluster: Cluster) -> tuple[Plan, FittedHead | None]:
    """Returns the plan, and the winner's fitted head where that need not be fitted again."""
    started, job = time.perf_counter(), with_teacher(job_for(request, data, cluster), request)

    def plan_of(candidate: Candidate) -> Plan:
        return new_plan(request, job, candidate, cluster)

    default, budget = first_candidate(job), Budget(job, plan_of)
    plan = plan_of(next(starting_candidates(job)))  # This refuses bad flags before any work.
    if job.limits:
        record_request(request, plan)
    first = budget.first_allowed(starting_candidates(job))
    plan, compares_student = plan_of(first), job.asks_for_student and "distil" not in job.given
    if compares_student:  # This refuses flags under which no student can learn.
        plan_of(student_of(first, job) or dataclasses.replace(first, taught=True))
    rivals = {} if request.objects.steer else list_rivals(first, job)
    ruled_out = default.fit == Fit.HEAD and job.effort != "low" and not budget.allows(default, timed=True)
    if not (rivals or compares_student or ruled_out):
        return plan, None
    record_request(request, plan)
    if not trial_folds(plan).any():  # The training images are one group, so nothing can be compared.
        return plan, None
    tryouts = _Tryouts(plan_of, cluster, data)
    if heads := [one for one in (first, *rivals.values()) if one.fit == Fit.HEAD]:
        flops = tryouts.flops(heads[0], np.array([1, *(rival.cost for rival in rivals)]))
        log.info(
            "--effort=%s tries up to %d candidates. Uncached, their features and heads cost up to %s.",
            *(job.effort, 1 + len(set(rivals.values())), estimate(flops)),
        )
    winner, trials = search(
        first, rivals, job, tryouts.try_out, budget.allows, default if ruled_out else None
    )
    plan, seconds = plan_of(winner), time.perf_counter() - started
    fitted = tryouts.heads.get(winner) if tryouts.sample is None else None
    return dataclasses.replace(plan, trials=budget.with_figures(trials), search_seconds=seconds), fitted


class _Tryouts:
    """A head answers for every fold of the sample. A network that takes steps is trained for some folds."""

    def __init__(self, plan_of: Callable[[Candidate], Plan], cluster: Cluster, data: DataSet) -> None:
        self.plan_of, self.cluster = plan_of, cluster
        self.heads: dict[Candidate, FittedHead] = {}
        self.embedders: list[Embedder] = []
        # The training images come first in the catalog, before any that a head borrows from validation.
        self.sample = sample_rows(data.catalog("train").groups, len(data.manifest.classes))

    def try_out(self, candidate: Candidate) -> Iterable[HeldOut]:
        plan = self.plan_of(candidate)
        if candidate.fit == Fit.HEAD:
            self.heads[candidate] = fit_frozen(
                dataclasses.replace(plan, rows=self.sample), self._embedder(plan)
            )
            return [self.heads[candidate].held_out]
        # A network from scratch wins or loses by far, so one fold is enough.
        return itertools.islice(enough_trials(plan, self.cluster), 1 if candidate.fit == Fit.STEPS else None)

    def flops(self, first_head: Candidate, costs: np.ndarray) -> float:
        """Every head's features are computed for the sample, and the winner's for the other images too."""
        plan = self.plan_of(first_head)
        embedder, every = self._embedder(plan), plan.data.manifest.num_examples
        count = len(plan.data.catalog(*plan.fitted_splits) if self.sample is None else self.sample)
        features = embedder.flops * (count * costs.sum() + (every - count) * costs.max())
        return features + blend_flops(embedder.shapes, every, plan.task) * costs.sum()

    def _embedder(self, plan: Plan) -> Embedder:
        self.embedders.append(embedder_for(plan, self.embedders))
        return self.embedders[-1]
