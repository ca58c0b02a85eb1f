"""The short form of a report, for a terminal."""

from collections.abc import Callable, Sequence

from kerastrain.report import Finding, Report

Rows = Sequence[Sequence[str]]


def draw(report: Report, say: Callable[[str], None], table: Callable[[Sequence[str], Rows], None]) -> None:
    """Prints the verdict, the tables, the figures, and then the sentences that ask for attention."""
    if report.verdict:
        say(_one_line(report.verdict.text) + "\n")
    for part in report.summary:
        if part.title:
            say(f"{part.title}:")
        table(part.headings, [part.cells(row) for row in (*part.rows, *part.footer)])
        say("")
    for figure in report.figures:
        say(_one_line(f"{figure.title} {figure.value}" + f" ({figure.note})" * bool(figure.note)))
    for finding in (*report.decisions, *(finding for finding in report.findings if finding.warning)):
        say(_marked(finding))


def _marked(finding: Finding) -> str:
    return "Warning: " * finding.warning + _one_line(finding.text)


def _one_line(text: str) -> str:
    """Spells out the line breaks that a class's or a file's name may hold."""
    return text.replace("\n", "\\n")
