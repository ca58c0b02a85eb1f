"""`kerastrain eval`, and the short form of a report."""

from dataclasses import replace
from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.evaluation.results import REPORT_NAME, Evaluation, StoredEvaluation
from kerastrain.report import Report, Table
from kerastrain.reports.expected import statement
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    evaluation = api.evaluate(**values)
    show(evaluation)
    say(f"\nReport: {evaluation.output / REPORT_NAME}")


def show(evaluation: Evaluation | StoredEvaluation, *, brief: bool = False) -> None:
    """Prints the report's short form or, of an earlier evaluation, its verdict and its score.

    With `brief`, the tables and the decisions are left to the page, unless a verdict rests on them.
    """
    if isinstance(evaluation, Evaluation):
        report = evaluation.report
        draw(replace(report, sections=[], decisions=[]) if brief and not report.verdict else report)
        return
    if verdict := (evaluation.values.get("decisions") or {}).get("verdict"):
        _say_line(verdict)
    say(statement(evaluation))


def draw(report: Report) -> None:
    """Prints the verdict, the tables, the figures, the decisions and the warnings."""
    if report.verdict:
        _say_line(report.verdict.text)
    _say_line(report.lead)
    parts = [part for section in report.sections if section.in_terminal for part in section.parts]
    for part in (part.shortened() for part in parts if isinstance(part, Table)):
        say(f"\n{part.title}:" if part.title else "")
        table(part.headings, [part.cells(row) for row in (*part.rows, *part.footer)])
    if parts:
        say()
    for figure in report.figures:
        _say_line(figure.text)
    for finding in (*report.decisions, *(finding for finding in report.findings if finding.warning)):
        _say_line("Warning: " * finding.warning + finding.text)


def _say_line(text: str) -> None:
    """Spells out the line breaks that a class's or a file's name may hold."""
    say(text.replace("\n", "\\n"))
