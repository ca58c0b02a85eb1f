"""Plans a new run: fits the candidates that the search asks for, on one sample and the same folds."""

import dataclasses
import logging
import time
from collections.abc import Callable, Sequence

import numpy as np

from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.records.dataset import DataSet
from kerastrain.records.splitting import folds
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.record import Trial
from kerastrain.runs.resuming import Request
from kerastrain.selection.candidates import HEAD, Candidate
from kerastrain.selection.features import estimate
from kerastrain.selection.search import sample_rows, search
from kerastrain.selection.table import Rival, as_trained, first_candidate, list_rivals
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train.frozen import HEAD_FOLDS, FittedHead, embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan, job_for, new_plan, record_request
from kerastrain.workflows.train.trials import logits_of, trial_logits

log = logging.getLogger(__name__)


def choose(request: Request, data: DataSet, cluster: Cluster) -> tuple[Plan, FittedHead | None]:
    """Returns the plan, and the winner's fitted head where that need not be fitted again."""
    started, job = time.perf_counter(), job_for(request, data, cluster)

    def plan_of(candidate: Candidate) -> Plan:
        return new_plan(request, job, candidate, cluster)

    first = first_candidate(job)
    plan = plan_of(as_trained(first, job))  # This refuses bad flags before any work.
    rivals = [] if cluster.workers > 1 or request.objects.steer else list_rivals(first, job)
    if not rivals:
        return plan, None
    record_request(request, plan)
    tryouts = _Tryouts(plan_of, cluster, plan_of(first if first.fit == HEAD else rivals[0][1]))
    if not tryouts.can_compare:
        return plan, None
    tryouts.state_cost(first, rivals)
    winner, trials = search(first, [rival for rival, _ in rivals], job, tryouts.try_out)
    plan, seconds = plan_of(as_trained(winner, job)), time.perf_counter() - started
    fitted = tryouts.heads.get(winner) if tryouts.sample is None else None
    return dataclasses.replace(plan, trials=trials, search_seconds=seconds), fitted


def judge_fine_tuning(plan: Plan) -> None:
    """Adds to a search's trials whether fine-tuning beat the fitted head that it began from."""
    folder, objective = plan.folder, plan.task.objective
    trials = folder.read_record().candidates
    tuned = plan.config.choice.fit_head and plan.total_steps and "validation" in plan.data.manifest.splits
    if not (trials and tuned):
        return
    head_stands = folder.checkpoints.choose("auto")[1].state["step"] == 0
    logits = logits_of(Predictor.of_run(folder, "last" if head_stands else "auto"), plan.data, "validation")
    merits = objective.merit(logits, plan.data.catalog("validation").labels)
    trial = Trial("fine-tuned", float(merits.mean()), len(merits), "the validation split", not head_stands)
    searched = [one for one in trials if one.method != trial.method]  # A lengthened run is judged again.
    folder.update_record(candidates=(*searched, trial))
    outcome = "did not beat the fitted head, which stands" if head_stands else "beat the fitted head"
    log.info("On the validation split, fine-tuning %s.", outcome)


class _Tryouts:
    """A head answers for every fold of the sample. A network that takes steps is trained without one fold."""

    def __init__(self, plan_of: Callable[[Candidate], Plan], cluster: Cluster, first_head: Plan) -> None:
        self.plan_of, self.cluster, self.plan = plan_of, cluster, first_head
        self.heads: dict[Candidate, FittedHead] = {}
        self.embedders: list[Embedder] = []
        # The training images come first in the catalog, before any that a head borrows from validation.
        catalog, count = first_head.data.catalog(*first_head.fitted_splits), first_head.examples
        self.sample = sample_rows(catalog.groups[:count], len(first_head.task.classes))
        self.rows = np.arange(len(catalog)) if self.sample is None else self.sample
        strata = first_head.task.targets.strata(catalog.labels[self.rows])
        dealt = folds(strata, catalog.groups[self.rows], HEAD_FOLDS, first_head.config.seed)
        rarest = np.bincount(strata)[strata[self.rows < count]].argmin()  # A fold without it shows little.
        self.held = np.isin(catalog.groups[:count], catalog.groups[self.rows[dealt == dealt[rarest]]])
        self.can_compare = not self.held.all()

    def try_out(self, candidate: Candidate) -> HeldOut:
        plan = self.plan_of(candidate)
        if candidate.fit == HEAD:
            self.embedders.append(embedder_for(plan, self.embedders))
            self.heads[candidate] = fit_frozen(
                dataclasses.replace(plan, rows=self.sample), self.embedders[-1]
            )
            return self.heads[candidate].held_out
        log.info("Trying %s from scratch.", plan.config.model.model)
        rows = np.flatnonzero(self.held)
        return HeldOut(None, ("train",), rows, trial_logits(plan, self.cluster, self.held), 0 * rows)

    def state_cost(self, first: Candidate, rivals: Sequence[tuple[Rival, Candidate]]) -> None:
        costs = np.cumprod(
            [1] * (first.fit == HEAD) + [rival.cost for rival, one in rivals if one.fit == HEAD]
        )
        self.embedders.append(embedder_for(self.plan))
        # Every head's features are computed for the sample, and the winner's for the other images too.
        passes = (
            len(self.rows) * costs.sum() + (self.plan.data.manifest.num_examples - len(self.rows)) * costs[-1]
        )
        log.info(
            "--effort=%s tries up to %d candidates. Uncached, their features cost up to %s.",
            *(self.plan.config.choice.effort, 1 + len(rivals), estimate(self.embedders[0].flops * passes)),
        )
