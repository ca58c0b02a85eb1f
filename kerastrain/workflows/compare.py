"""Sets runs side by side. It reads only their result files, so it needs no TensorFlow."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import significance
from kerastrain.config.evaluation import CompareConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import results
from kerastrain.records.exclusion import as_line
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunRecord
from kerastrain.tasks import task_named
from kerastrain.tasks.results import Yardstick

# These name a run's places, so they differ between any two.
_PLACE_FLAGS = ("run_dir", "export_dir", "log_file")
_STEP_FLAGS = ("batch_size", "log_every_steps")  # picked from the data, but a fitted head takes no steps
# A smaller overlap of two different sets of images says nothing about either.
_LEAST_SHARED = 30


@dataclass(frozen=True)
class Result:
    name: str
    path: Path
    scores: dict[str, Any] = field(repr=False)  # eval.json, less its tables
    run: RunRecord | None = field(repr=False)  # None when the run is not at hand

    @property
    def record(self) -> dict[str, Any]:
        """`run` as JSON values."""
        return self.run.to_json() if self.run else {}

    @property
    def accuracy(self) -> float | None:
        """None for a task that has no accuracy."""
        return self.scores.get("accuracy")

    @property
    def task(self) -> str:
        return self.scores.get("task", "single_label")

    @property
    def yardstick(self) -> Yardstick:
        return task_named(self.task).scores_type.yardstick

    @property
    def seen_in_training(self) -> int:
        return self.scores.get("seen_in_training") or 0


@dataclass(frozen=True)
class Difference:
    """One run against the baseline, on the examples that both were scored on."""

    name: str
    num_examples: int
    gained: int  # images answered better here than in the baseline
    lost: int
    change: float  # in the mean of the task's figure for each image
    interval: tuple[float, float]
    p_value: float  # exact McNemar or paired t, adjusted by Holm's method for the number of runs
    seen_in_training: int = 0  # shared examples that are left out because either run trained on them
    tested: bool = True  # false when the runs share too few examples

    @property
    def significant(self) -> bool:
        return self.tested and self.p_value < significance.LEVEL


@dataclass(frozen=True)
class Comparison:
    runs: tuple[Result, ...]
    flags: dict[str, list[Any]]  # those that differ, with a value for each run
    differences: tuple[Difference, ...]  # one for each run after the first


def run(config: CompareConfig) -> Comparison:
    runs = tuple(map(_read, _short_names(config.runs), config.runs))
    if other := next((result for result in runs if result.task != runs[0].task), None):
        raise InputError(
            f"{runs[0].path} is a {runs[0].task} model and {other.path} a {other.task} one, so their scores "
            "do not compare. Name runs of one task."
        )
    baseline = _answers(runs[0])
    differences = [_difference(runs[0], baseline, other) for other in runs[1:]]
    tested = [index for index, difference in enumerate(differences) if difference.tested]
    adjusted = significance.holm([differences[index].p_value for index in tested])
    for index, p_value in zip(tested, adjusted, strict=True):
        differences[index] = dataclasses.replace(differences[index], p_value=p_value)
    return Comparison(runs, _differing_flags(runs), tuple(differences))


def _read(name: str, path: Path) -> Result:
    if not (path / results.SCORES_NAME).is_file():
        if RunFolder(path).holds_run():
            raise InputError(
                f"{path} has no {results.SCORES_NAME} yet. Let its training finish, or run "
                f"`kerastrain eval --run_dir={path}` and compare the folder that it writes."
            )
        raise InputError(f"{path} holds no results. Name run folders, or folders that `eval` wrote.")
    scores = results.read_scores(path)
    result = Result(name, path, scores, None)
    if missing := {"split", "num_examples", "loss", result.yardstick.key} - scores.keys():
        raise InputError(f"{path / results.SCORES_NAME} lacks {min(missing)!r}. Repeat the evaluation.")
    for table in ("confusion_matrix", "reliability", "coverage"):
        scores.pop(table, None)
    place = path.resolve()
    homes = [place, *([place.parents[1]] if place.parent.name == "evaluations" else [])]
    homes += filter(None, [scores.get("model", {}).get("run_dir")])
    folder = next((folder for home in homes if (folder := RunFolder(Path(home))).found()), None)
    return dataclasses.replace(result, run=folder.read_record() if folder else None)


def _answers(result: Result) -> dict[tuple[str, str, int], float]:
    """The yardstick's figure for each example, by file name, label and repeat of those two."""
    answers = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for filename, label, figure in results.read_answers(result.path, result.yardstick.column):
        answers[filename, label, repeats[filename, label]] = figure
        repeats[filename, label] += 1
    total, mean = result.scores["num_examples"], result.scores[result.yardstick.key]
    if len(answers) != total or not math.isclose(sum(answers.values()), total * mean, rel_tol=1e-6):
        raise InputError(
            f"{result.path / results.PREDICTIONS_NAME} does not agree with {results.SCORES_NAME} beside it. "
            "Repeat the evaluation."
        )
    return answers


def _difference(first: Result, baseline: dict[tuple[str, str, int], float], other: Result) -> Difference:
    answers, kind = _answers(other), other.yardstick.kind
    shared = [key for key in answers if key in baseline]
    learnt = {line for run in (first, other) if run.seen_in_training for line in results.read_seen(run.path)}
    # An evaluation of training images alone does not list them.
    all_learnt = any(run.seen_in_training == run.scores["num_examples"] for run in (first, other))
    fair = [] if all_learnt else [key for key in shared if as_line(key[0]) not in learnt]
    changes = np.array([answers[key] - baseline[key] for key in fair])
    gains, count = -changes if kind == "error" else changes, len(changes)
    gained, lost = int((gains > 0).sum()), int((gains < 0).sum())
    if kind == "right":
        interval = significance.paired_interval(gained, lost, count)
        p_value = significance.mcnemar_p_value(gained, lost)
    else:
        interval, p_value = significance.paired_t_test(changes)
    return Difference(
        other.name,
        count,
        gained,
        lost,
        float(changes.sum()) / max(count, 1),
        interval,
        p_value,
        seen_in_training=len(shared) - count,
        tested=count >= _LEAST_SHARED or count == len(baseline) == len(answers),
    )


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
    if len(set(parts)) == 1:
        return [path.resolve().name for path in paths]
    start = _shared_length(parts)
    parts = [one[start:] for one in parts]
    end = _shared_length([one[::-1] for one in parts])
    return ["/".join(one[: len(one) - end]) for one in parts]


def _shared_length(parts: Sequence[tuple[str, ...]]) -> int:
    """How many leading parts agree, leaving each at least one."""
    most = min(map(len, parts)) - 1
    return next((index for index in range(most) if len({one[index] for one in parts}) > 1), most)
