"""`kerastrain eval`."""

from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.evaluation.findings import findings, seen_in_training, statement
from kerastrain.evaluation.results import REPORT_NAME
from kerastrain.tasks.results import Scores
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    scores = api.evaluate(**values)
    show(scores)
    if scores.output is not None:
        say(f"\nReport: {scores.output / REPORT_NAME}")


def show(scores: Scores) -> None:
    if seen := seen_in_training(scores):
        say(f"Warning: {seen.text}\n")
    summary = scores.summary()
    table(summary.headings, summary.rows)
    say()
    for line in (statement(scores), *summary.lines[1:]):
        say(line)
    for text, warning in scores.decisions["notes"] if scores.decisions else ():
        say("Warning: " * warning + text.replace("\n", "\\n"))
    for finding in findings(scores):
        if finding.warning and finding != seen:
            say("Note: " + finding.text.replace("\n", "\\n"))
