"""`kerastrain eval`."""

from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.evaluation.findings import findings, seen_in_training
from kerastrain.evaluation.results import REPORT_NAME
from kerastrain.tasks.single_label.scores import Scores
from kerastrain.workflows import api

_ALL_CLASSES_UP_TO = 20
_WEAKEST_SHOWN = 10


def run(values: dict[str, Any]) -> None:
    scores = api.evaluate(**values)
    show(scores)
    if scores.output is not None:
        say(f"\nReport: {scores.output / REPORT_NAME}")


def show(scores: Scores) -> None:
    if seen := seen_in_training(scores):
        say(f"Warning: {seen.text}\n")
    rows = [row for row in scores.per_class if row.support or row.predicted]
    heading = "Class"
    if len(rows) > _ALL_CLASSES_UP_TO:
        rows = [row for row in rows if row.support]
        heading = f"Weakest of {len(rows):,} classes"
        rows = sorted(rows, key=lambda row: row.f1)[:_WEAKEST_SHOWN]
    lines = [(row.name, row.precision, row.recall, row.f1, row.support) for row in rows]
    macro = scores.macro
    lines.append(("(macro average)", macro.precision, macro.recall, macro.f1, scores.num_examples))
    table(
        (heading, "Precision", "Recall", "F1", "Images"),
        ((name, *(f"{rate:.3f}" for rate in rates), f"{count:,}") for name, *rates, count in lines),
    )
    low, high = scores.accuracy_interval
    count = f"{scores.num_examples:,}"
    images = f"all {count} images" if scores.split == "all" else f"{count} {scores.split} images"
    top5 = f", top-5 {scores.top5_accuracy:.2%}" if len(scores.per_class) > 5 else ""
    say(f"\nAccuracy {scores.accuracy:.2%} on {images} (95% interval {low:.1%} to {high:.1%})")
    say(f"Loss {scores.loss:.4f}{top5}, calibration error {scores.calibration_error:.1%}")
    for finding in findings(scores):
        if finding.warning and finding != seen:
            say("Note: " + finding.text.replace("\n", "\\n"))
