"""Sets runs side by side. It reads only their result files, so it needs no TensorFlow."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kerastrain import significance
from kerastrain.config.evaluation import CompareConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import results
from kerastrain.records.exclusion import as_line
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunRecord

# These name a run's places, so they differ between any two.
_PLACE_FLAGS = ("run_dir", "export_dir", "log_file")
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
    def accuracy(self) -> float:
        return self.scores["accuracy"]

    @property
    def seen_in_training(self) -> int:
        return self.scores.get("seen_in_training") or 0


@dataclass(frozen=True)
class Difference:
    """One run against the baseline, on the examples that both were scored on."""

    name: str
    num_examples: int
    gained: int  # right here, wrong in the baseline
    lost: int
    interval: tuple[float, float]
    p_value: float  # exact McNemar, adjusted by Holm's method for the number of runs
    seen_in_training: int = 0  # shared examples that are left out because either run trained on them
    tested: bool = True  # false when the runs share too few examples

    @property
    def change(self) -> float:
        return (self.gained - self.lost) / max(self.num_examples, 1)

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
    missing = {"split", "num_examples", "accuracy", "accuracy_interval", "loss", "macro"} - scores.keys()
    if missing:
        raise InputError(f"{path / results.SCORES_NAME} lacks {min(missing)!r}. Repeat the evaluation.")
    for table in ("confusion_matrix", "reliability", "coverage"):
        scores.pop(table, None)
    place = path.resolve()
    homes = [place, *([place.parents[1]] if place.parent.name == "evaluations" else [])]
    homes += filter(None, [scores.get("model", {}).get("run_dir")])
    folder = next((folder for home in homes if (folder := RunFolder(Path(home))).holds_run()), None)
    return Result(name, path, scores, folder.read_record() if folder else None)


def _answers(result: Result) -> dict[tuple[str, str, int], bool]:
    """Whether each example was answered rightly, by file name, label and repeat of those two."""
    answers = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for filename, label, correct in results.read_answers(result.path):
        answers[filename, label, repeats[filename, label]] = correct
        repeats[filename, label] += 1
    total = result.scores["num_examples"]
    if (len(answers), sum(answers.values())) != (total, round(total * result.accuracy)):
        raise InputError(
            f"{result.path / results.PREDICTIONS_NAME} does not agree with {results.SCORES_NAME} beside it. "
            "Repeat the evaluation."
        )
    return answers


def _difference(first: Result, baseline: dict[tuple[str, str, int], bool], other: Result) -> Difference:
    answers = _answers(other)
    shared = baseline.keys() & answers.keys()
    learnt = {line for run in (first, other) if run.seen_in_training for line in results.read_seen(run.path)}
    fair = [key for key in shared if as_line(key[0]) not in learnt]
    pairs = Counter((baseline[key], answers[key]) for key in fair)
    gained, lost = pairs[False, True], pairs[True, False]
    return Difference(
        other.name,
        len(fair),
        gained,
        lost,
        significance.paired_interval(gained, lost, len(fair)),
        significance.mcnemar_p_value(gained, lost),
        seen_in_training=len(shared) - len(fair),
        tested=len(fair) >= _LEAST_SHARED or len(fair) == len(baseline) == len(answers),
    )


def _differing_flags(runs: Sequence[Result]) -> dict[str, list[Any]]:
    settings = [result.run.settings if result.run else {} for result in runs]
    known = [one for one in settings if one]
    return {
        flag: [one.get(flag) for one in settings]
        for flag in dict.fromkeys(flag for one in known for flag in one)
        if flag not in _PLACE_FLAGS and any(one.get(flag) != known[0].get(flag) for one in known)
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
