"""Plans a new run: fits the candidates that the search asks for, on one sample and the same folds."""

import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Iterable

import numpy as np

from kerastrain.records.dataset import DataSet
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.resuming import Request
from kerastrain.selection.candidates import Candidate, Fit
from kerastrain.selection.features import estimate
from kerastrain.selection.search import sample_rows, scored, search
from kerastrain.selection.table import first_candidate, list_rivals, smaller_candidates
from kerastrain.training.heads.blend import blend_flops
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train.budget import Budget
from kerastrain.workflows.train.frozen import FittedHead, embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan, job_for, new_plan, record_request
from kerastrain.workflows.train.trials import enough_trials, trial_folds

log = logging.getLogger(__name__)


def choose(request: Request, data: DataSet, cluster: Cluster) -> tuple[Plan, FittedHead | None]:
    """Returns the plan, and the winner's fitted head where that need not be fitted again."""
    started, job = time.perf_counter(), job_for(request, data, cluster)

    def plan_of(candidate: Candidate) -> Plan:
        return new_plan(request, job, candidate, cluster)

    first = unbounded = first_candidate(job)
    plan, budget = plan_of(first), Budget(job, plan_of)  # This refuses bad flags before any work.
    if job.limits:
        record_request(request, plan)
        first = budget.first_allowed(itertools.chain([first], smaller_candidates(job)))
        plan = plan_of(first)
    rivals = {} if cluster.workers > 1 or request.objects.steer else list_rivals(first, job)
    if not rivals:
        return plan, None
    record_request(request, plan)
    heads = [one for one in (first, *rivals.values()) if one.fit == Fit.HEAD]
    tryouts = _Tryouts(plan_of, cluster, plan_of(heads[0]))
    if not trial_folds(plan).any():  # The training images are one group, so nothing can be compared.
        return plan, None
    costs = np.array([1, *(rival.cost for rival in rivals)])
    log.info(
        "--effort=%s tries up to %d candidates. Uncached, their features and heads cost up to %s.",
        *(job.effort, 1 + len(set(rivals.values())), estimate(tryouts.flops(costs))),
    )
    winner, trials = search(first, rivals, job, tryouts.try_out, budget.allows)
    if first != unbounded and unbounded.fit == Fit.HEAD:  # Its score shows the price of the budget.
        trials += tuple(scored(unbounded, held, job).trial for held in tryouts.try_out(unbounded))
    plan, seconds = plan_of(winner), time.perf_counter() - started
    fitted = tryouts.heads.get(winner) if tryouts.sample is None else None
    return dataclasses.replace(plan, trials=budget.with_figures(trials), search_seconds=seconds), fitted


class _Tryouts:
    """A head answers for every fold of the sample. A network that takes steps is trained for some folds."""

    def __init__(self, plan_of: Callable[[Candidate], Plan], cluster: Cluster, first_head: Plan) -> None:
        self.plan_of, self.cluster, self.plan = plan_of, cluster, first_head
        self.heads: dict[Candidate, FittedHead] = {}
        self.embedder = embedder_for(first_head)
        # The training images come first in the catalog, before any that a head borrows from validation.
        data = first_head.data
        self.sample = sample_rows(data.catalog("train").groups, len(first_head.task.classes))
        self.count = len(data.catalog(*first_head.fitted_splits) if self.sample is None else self.sample)

    def try_out(self, candidate: Candidate) -> Iterable[HeldOut]:
        plan = self.plan_of(candidate)
        if candidate.fit == Fit.HEAD:
            embedder = embedder_for(plan, [self.embedder, *(head.embedder for head in self.heads.values())])
            self.heads[candidate] = fit_frozen(dataclasses.replace(plan, rows=self.sample), embedder)
            return [self.heads[candidate].held_out]
        # A network from scratch wins or loses by far, so one fold is enough.
        return itertools.islice(enough_trials(plan, self.cluster), 1 if candidate.fit == Fit.STEPS else None)

    def flops(self, costs: np.ndarray) -> float:
        """Every head's features are computed for the sample, and the winner's for the other images too."""
        others = self.plan.data.manifest.num_examples - self.count
        heads = blend_flops(self.embedder.shapes, self.count + others, self.plan.task)
        features = self.embedder.flops * (self.count * costs.sum() + others * costs.max())
        return features + heads * costs.sum()
