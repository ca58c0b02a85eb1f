"""`kerastrain eval`."""

from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.evaluation.results import REPORT_NAME, Evaluation, StoredEvaluation
from kerastrain.reports import terminal
from kerastrain.reports.expected import statement
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    evaluation = api.evaluate(**values)
    show(evaluation)
    say(f"\nReport: {evaluation.output / REPORT_NAME}")


def show(evaluation: Evaluation | StoredEvaluation) -> None:
    """Prints the report's short form or, of an earlier evaluation, its verdict and its score."""
    if isinstance(evaluation, Evaluation):
        terminal.draw(evaluation.report, say, table)
        return
    if verdict := (evaluation.values.get("decisions") or {}).get("verdict"):
        say(verdict)
    say(statement(evaluation))
