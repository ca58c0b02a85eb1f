"""The one loop that chooses among candidates, by their answers for training images that they never saw.

A rival replaces the best so far only when its loss on the same images is lower by more than a standard
error, taken over the groups. So the cheaper or safer candidate wins a tie. High effort does not mind the
cost, and of two heads that answered for the same images, it keeps the one with the lower loss.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from kerastrain.evidence import Evidence, taking_turns
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.record import Trial
from kerastrain.selection.candidates import Candidate, Fit, Job
from kerastrain.selection.settings import settings_for
from kerastrain.selection.table import Rival, student_of

log = logging.getLogger(__name__)

# Candidates are compared on this many images, or on this many of each class if that is more.
_SAMPLE, _SAMPLE_PER_CLASS = 1500, 10
_ANSWERS_TO_LEAD = 100
_LOGIT_FACTORS = (0.25, 4)
_LEAST_GAIN = 1e-3  # of a constant answer's loss; less is no reason to change, however steady


@dataclass(frozen=True)
class _Answers:
    rows: np.ndarray
    logits: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    trial: Trial
    patch_share: float


def search(
    first: Candidate,
    rivals: Iterable[Rival],
    job: Job,
    try_out: Callable[[Candidate], Iterable[HeldOut]],
    allows: Callable[[Candidate], bool] = lambda _: True,
    default: Candidate | None = None,
) -> tuple[Candidate, tuple[Trial, ...]]:
    """Returns the winner, and the scores of all that were tried.

    `try_out` fits one candidate. It may go on to give more answers, unless those so far leave little hope.
    A rival that `allows` refuses is not tried. `default` is the model that a budget ruled out: its score
    shows the price, and where it is better than the best, it teaches a student.
    """
    tried: dict[Candidate, _Answers] = {}
    best = first

    def answers(candidate: Candidate) -> _Answers:
        if candidate != best:
            answers(best)
        for held in () if candidate in tried else try_out(candidate):
            tried[candidate] = _scored(candidate, held, job)
            if candidate != best and _is_hopeless(tried[candidate], tried[best], job):
                break
        return tried[candidate]

    for rival in rivals:
        challenger = rival.against(best, job)
        if not challenger or not rival.is_due(
            job, answers(best).trial.relative_loss or 0, answers(best).patch_share
        ):
            continue
        if allows(challenger):
            any_gain = job.effort == "high" and challenger.fit == best.fit == Fit.HEAD
            wins = _is_ahead if any_gain else _beats
            best = challenger if wins(answers(challenger), answers(best), job) else best
    outclassed = default and _beats(answers(default), answers(best), job)
    found = outclassed and not job.given.keys() & {"epochs", "max_minutes"}  # These settle the time to spend.
    wanted = (job.asks_for_student or found) and "distil" not in job.given
    if wanted and (student := student_of(best, job)) and allows(student):
        best = student if _beats(answers(student), answers(best), job) else best
    if len(tried) > 1:
        log.info("Keeping %s.", tried[best].trial.name)
    if default and _beats(tried[default], tried[best], job):
        log.warning("The default model does clearly better, but is over the budget. The report scores both.")
    return best, tuple(replace(one.trial, kept=candidate == best) for candidate, one in tried.items())


def sample_rows(groups: np.ndarray, num_outputs: int) -> np.ndarray | None:
    """The ascending rows on which candidates are compared, or None for all.

    Each group gives one image before any gives a second, since more shots of one object add little evidence.
    The shards are shuffled, so the first rows are as good as any.
    """
    size = max(_SAMPLE, _SAMPLE_PER_CLASS * num_outputs)
    return None if len(groups) <= size else taking_turns(groups, size)


def _scored(candidate: Candidate, held: HeldOut, job: Job) -> _Answers:
    objective, catalog = job.data.manifest.task.objective, job.data.catalog(*held.splits)
    targets = catalog.labels[held.rows]

    def relative_loss(factor: float) -> float:
        return 1 - float(objective.skill(factor * held.logits, targets).mean())

    # The model that is kept will be calibrated, so none should lose for being too modest or too sure.
    fitted = minimize_scalar(relative_loss, bounds=_LOGIT_FACTORS, method="bounded")
    name, method = name_of(candidate, job), "cross-validation" if candidate.fit == Fit.HEAD else "a trial"
    log.info(
        "Tried %s: %.1f%% of a constant answer's loss, in %s on %s images.",
        *(name, 100 * fitted.fun, method, f"{len(targets):,}"),
    )
    merit = float(objective.merit(held.logits, targets).mean())
    trial = Trial(name, merit, len(targets), method, relative_loss=float(fitted.fun))
    return _Answers(
        held.rows, fitted.x * held.logits, targets, catalog.groups[held.rows], trial, held.patch_share
    )


def _beats(challenger: _Answers, best: _Answers, job: Job) -> bool:
    return _gains(challenger, best, job).clearly_positive()


def _is_ahead(challenger: _Answers, best: _Answers, job: Job) -> bool:
    return bool(_gains(challenger, best, job).values.mean() > 0)


def _is_hopeless(challenger: _Answers, best: _Answers, job: Job) -> bool:
    """Whether it has clearly lost, or is behind after so many answers that a clear win is unlikely."""
    gains = _gains(challenger, best, job)
    return _beats(best, challenger, job) or (len(gains) >= _ANSWERS_TO_LEAD and gains.values.mean() < 0)


def _gains(challenger: _Answers, best: _Answers, job: Job) -> Evidence:
    _, own, other = np.intersect1d(challenger.rows, best.rows, return_indices=True)
    skill, targets = job.data.manifest.task.objective.skill, best.targets[other]
    gains = skill(challenger.logits[own], targets) - skill(best.logits[other], targets)
    return Evidence(gains - _LEAST_GAIN, best.groups[other])


def name_of(candidate: Candidate, job: Job) -> str:
    settings = settings_for(candidate, job)
    model, preprocessing = settings.model, settings.preprocessing
    size = "x".join(map(str, dict.fromkeys(preprocessing.size)))
    how = f"at {size} px" + ", with a teacher" * settings.values.get("distil", False)
    if model.pretrained is None:
        return f"{model.model} from scratch {how}"
    return f"{'frozen' if model.freeze == 'backbone' else 'fine-tuned'} {model.pretrained} {how}"
