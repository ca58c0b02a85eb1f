"""Sets runs side by side. It reads only their result files, so it needs no TensorFlow."""

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.config.evaluation import CompareConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import results
from kerastrain.evaluation.results import Answer, StoredEvaluation
from kerastrain.evidence import Change, Evidence
from kerastrain.records import groups
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunRecord
from kerastrain.sources.corrections import as_line
from kerastrain.tasks import scores_type
from kerastrain.tasks.results import Metric

# These name a run's places, so they differ between any two.
_PLACE_FLAGS = ("run_dir", "export_dir", "log_file")
_STEP_FLAGS = ("batch_size", "log_every_steps")  # picked from the data, but a fitted head takes no steps
# A smaller overlap of two different sets of images says nothing about either.
_LEAST_SHARED = 30


@dataclass(frozen=True)
class Result:
    name: str
    path: Path
    scores: StoredEvaluation = field(repr=False)
    run: RunRecord | None = field(repr=False)  # None when the run is not at hand

    @property
    def per_image(self) -> Metric:
        """The figure by which each image's answers are compared."""
        return scores_type(self.scores.task).per_image


@dataclass(frozen=True, kw_only=True)
class Difference(Change):
    """One run against the baseline, on the examples of both. `p_value` is adjusted for the number of runs."""

    name: str
    gained: int  # images answered better here than in the baseline
    lost: int
    seen_in_training: int  # shared examples that are left out because either run trained on them
    tested: bool  # false when the runs share too few examples

    @property
    def change(self) -> float:
        """The change in the mean of the task's figure for each image."""
        return self.value

    @property
    def significant(self) -> bool:
        return self.tested and super().significant


@dataclass(frozen=True)
class Comparison:
    runs: tuple[Result, ...]
    flags: dict[str, list[Any]]  # those that differ, with a value for each run
    differences: tuple[Difference, ...]  # one for each run after the first


def run(config: CompareConfig) -> Comparison:
    runs = tuple(map(_read, _short_names(config.runs), config.runs))
    first = runs[0]
    if other := next((result for result in runs if result.scores.task != first.scores.task), None):
        raise InputError(
            f"{first.path} is a {first.scores.task} model and {other.path} a {other.scores.task} one, so "
            "their scores do not compare. Name runs of one task."
        )
    baseline = _answers(first)
    differences = [_difference(first, baseline, other) for other in runs[1:]]
    return Comparison(runs, _differing_flags(runs), _adjusted(differences))


def _read(name: str, path: Path) -> Result:
    if not (path / results.SCORES_NAME).is_file():
        if RunFolder(path).holds_run():
            raise InputError(
                f"{path} has no {results.SCORES_NAME} yet. Let its training finish, or run "
                f"`kerastrain eval --run_dir={path}` and compare the folder that it writes."
            )
        raise InputError(f"{path} holds no results. Name run folders, or folders that `eval` wrote.")
    scores = results.read_evaluation(path)
    folder = scores.model.find_run(path)
    return Result(name, path, scores, folder.read_record() if folder else None)


def _answers(result: Result) -> dict[tuple[str, str, int], Answer]:
    """Each example's answer, by its file name, its label and the repeat of those two."""
    answers = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for answer in results.read_answers(result.path, result.per_image.column):
        image = answer.filename, answer.label
        answers[*image, repeats[image]] = answer
        repeats[image] += 1
    count, total = result.scores.num_examples, sum(answer.figure for answer in answers.values())
    mean = getattr(result.scores, result.per_image.key)
    if len(answers) != count or not math.isclose(total, count * mean, rel_tol=1e-6):
        raise InputError(
            f"{result.path / results.PREDICTIONS_NAME} does not agree with {results.SCORES_NAME} beside it. "
            "Repeat the evaluation."
        )
    return answers


def _difference(first: Result, baseline: dict[tuple[str, str, int], Answer], other: Result) -> Difference:
    answers = _answers(other)
    shared = [key for key in answers if key in baseline]
    leaky = [result for result in (first, other) if result.scores.seen_in_training]
    learnt = {line for result in leaky for line in results.read_seen(result.path)}
    # An evaluation of training images alone does not list them.
    all_learnt = any(result.scores.seen_in_training == result.scores.num_examples for result in leaky)
    fair = [] if all_learnt else [key for key in shared if as_line(key[0]) not in learnt]
    before, after = (np.array([side[key].figure for key in fair]) for side in (baseline, answers))
    partitions = (np.array([side[key].group for key in fair], int) for side in (baseline, answers))
    change = Evidence(after, groups.join(*map(groups.by_value, partitions))).change_from(before)
    gains = after - before if other.per_image.higher_is_better else before - after
    return Difference(
        **vars(change),
        name=other.name,
        gained=int((gains > 0).sum()),
        lost=int((gains < 0).sum()),
        seen_in_training=len(shared) - len(fair),
        tested=len(fair) >= _LEAST_SHARED or len(fair) == len(baseline) == len(answers),
    )


def _adjusted(differences: list[Difference]) -> tuple[Difference, ...]:
    """Applies Holm's method, since among several comparisons one is more likely to look good by luck."""
    tested = sorted((one.p_value, index) for index, one in enumerate(differences) if one.tested)
    floor = 0.0
    for place, (p_value, index) in enumerate(tested):
        floor = max(floor, min(1.0, (len(tested) - place) * p_value))
        differences[index] = dataclasses.replace(differences[index], p_value=floor)
    return tuple(differences)


def _differing_flags(runs: Sequence[Result]) -> dict[str, list[Any]]:
    settings = [result.run.settings if result.run else {} for result in runs]
    known = [one for one in settings if one]
    stepless = all(one.get("epochs") == 0 for one in known)
    unused = _PLACE_FLAGS + _STEP_FLAGS if stepless else _PLACE_FLAGS
    return {
        flag: [one.get(flag) for one in settings]
        for flag in dict.fromkeys(flag for one in known for flag in one)
        if flag not in unused and any(one.get(flag) != known[0].get(flag) for one in known)
    }


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Each path without the folders that all of them share at either end."""
    parts = [path.resolve().parts for path in paths]
    start = len(os.path.commonprefix([one[:-1] for one in parts]))  # noqa: RUF071 (of whole names)
    end = len(os.path.commonprefix([one[:start:-1] for one in parts]))  # noqa: RUF071
    return ["/".join(one[start : len(one) - end]) for one in parts]
