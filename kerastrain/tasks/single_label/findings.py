"""A single-label model's scores in words: the terminal's summary, and what the numbers mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kerastrain.significance import wilson_interval
from kerastrain.tasks.results import Finding, Summary

if TYPE_CHECKING:
    from kerastrain.tasks.single_label.scores import SingleLabelScores

_ALL_CLASSES_UP_TO = 20
_WEAKEST_SHOWN = 10
_WIDE_INTERVAL = 0.1
_POOR_CALIBRATION = 0.05
_TARGETS = (0.9, 0.95, 0.99, 0.999)
_LEAST_KEPT = 30


def summary(scores: SingleLabelScores) -> Summary:
    rows = [row for row in scores.per_class if row.support or row.predicted]
    heading = "Class"
    if len(rows) > _ALL_CLASSES_UP_TO:
        rows = [row for row in rows if row.support]
        heading = f"Weakest of {len(rows):,} classes"
        rows = sorted(rows, key=lambda row: row.f1)[:_WEAKEST_SHOWN]
    lines = [(row.name, row.precision, row.recall, row.f1, row.support) for row in rows]
    macro = scores.macro
    lines.append(("(macro average)", macro.precision, macro.recall, macro.f1, scores.num_examples))
    low, high = scores.accuracy_interval
    top5 = f", top-5 {scores.top5_accuracy:.2%}" if len(scores.per_class) > 5 else ""
    area = "" if scores.roc_auc is None else f", ROC AUC {scores.roc_auc:.4f}"
    return Summary(
        (heading, "Precision", "Recall", "F1", "Images"),
        [(name, *(f"{rate:.3f}" for rate in rates), f"{count:,}") for name, *rates, count in lines],
        [
            f"{scores.headline} on {scores.images} (95% interval {low:.1%} to {high:.1%})",
            f"Balanced accuracy {scores.balanced_accuracy:.2%}{area}",
            f"Loss {scores.loss:.4f}{top5}, calibration error {scores.calibration_error:.1%}",
        ],
    )


def findings(scores: SingleLabelScores) -> list[Finding]:
    checks = (_baseline, _few, _absent, _weakest, _confused, _calibration, _threshold)
    return [finding for check in checks if (finding := check(scores))]


def _baseline(scores: SingleLabelScores) -> Finding | None:
    largest = max(scores.per_class, key=lambda row: row.support)
    share = largest.support / scores.num_examples
    if share == 1:
        return None
    if scores.accuracy_interval[0] <= share:
        return Finding(f"Not clearly better than always answering '{largest.name}' ({share:.1%}).", True)
    if share > 0.6:
        return Finding(
            f"Always answering '{largest.name}' would score {share:.1%}; balanced accuracy is a fairer guide."
        )
    return None


def _few(scores: SingleLabelScores) -> Finding | None:
    low, high = scores.accuracy_interval
    if high - low <= _WIDE_INTERVAL:
        return None
    return Finding(
        f"With a sample of only {scores.num_examples:,}, the true accuracy could be anywhere from "
        f"{low:.0%} to {high:.0%}.",
        True,
    )


def _absent(scores: SingleLabelScores) -> Finding | None:
    absent = [row.name for row in scores.per_class if not row.support]
    if not absent:
        return None
    others = f" or {len(absent) - 1:,} more" if len(absent) > 1 else ""
    return Finding(f"Untested: no images of '{absent[0]}'{others} were scored.", True)


def _weakest(scores: SingleLabelScores) -> Finding | None:
    def best_case(index: int) -> float:  # so that a class of one image is not named on no evidence
        row = scores.per_class[index]
        return wilson_interval(round(row.recall * row.support), row.support)[1]

    present = [index for index, row in enumerate(scores.per_class) if row.support]
    row = scores.per_class[min(present, key=best_case)]
    if len(present) < 2 or row.recall >= scores.accuracy:
        return None
    return Finding(
        f"The weakest class is '{row.name}': {row.recall:.0%} of its {row.support:,} are recognised."
    )


def _confused(scores: SingleLabelScores) -> Finding | None:
    mistakes = scores.mistakes
    if not len(mistakes) or mistakes[0, 2] < 2:
        return None
    label, predicted, count = mistakes[0]
    return Finding(
        f"The commonest mistake is '{scores.per_class[label].name}' taken for "
        f"'{scores.per_class[predicted].name}': {count:,} of {mistakes[:, 2].sum():,} mistakes."
    )


def _calibration(scores: SingleLabelScores) -> Finding | None:
    low, high = scores.accuracy_interval
    confidence = scores.mean_confidence
    if low <= confidence <= high or abs(confidence - scores.accuracy) < _POOR_CALIBRATION:
        return None
    return Finding(
        f"The model is {'over' if confidence > high else 'under'}confident: "
        f"{confidence:.0%} sure on average, and {scores.accuracy:.0%} right.",
        confidence > high,
    )


def _threshold(scores: SingleLabelScores) -> Finding | None:
    target = next((target for target in _TARGETS if target > scores.accuracy + 0.005), None)
    for row in scores.coverage:
        if target and row.count >= _LEAST_KEPT and row.accuracy and row.accuracy >= target:
            return Finding(
                f"Keeping only answers of confidence {row.threshold:g} or more covers {row.coverage:.0%} "
                f"of these images at {row.accuracy:.1%} accuracy."
            )
    return None
