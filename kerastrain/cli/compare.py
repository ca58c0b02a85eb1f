"""`kerastrain compare`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.config.flagfile import as_text
from kerastrain.text import duration
from kerastrain.workflows import api
from kerastrain.workflows.compare import Comparison, Difference, Result

_Cell = Callable[[Mapping[str, Any]], str]

# A title, and its cell given eval.json; a cell stays empty where the run lacks the figure.
_ROWS: dict[str, _Cell] = {
    "Scored on": lambda scores: f"{scores['num_examples']:,} {scores['split']}",
    "Weights of step": lambda scores: f"{scores['model']['step']:,}",
}
_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "Step time": ("step_ms", "{:,.1f} ms".format),
    "Images per second": ("images_per_second", "{:,.0f}".format),
    "Training time": ("train_seconds", duration),
}


def run(values: dict[str, Any]) -> None:
    show(api.compare(**values))


def show(comparison: Comparison) -> None:
    for result in filter(lambda result: result.seen_in_training, comparison.runs):
        say(
            f"Warning: {result.name} was trained on {result.seen_in_training:,} of the "
            f"{result.scores['num_examples']:,} images that it was scored on, so its scores run high."
        )
    table(("", *(result.name for result in comparison.runs)), _rows(comparison))
    baseline, *others = comparison.runs
    for other, difference in zip(others, comparison.differences, strict=True):
        say()
        for line in _verdict(baseline, other, difference):
            say(line.replace("\n", "\\n"))
    if tests := sum(difference.tested for difference in comparison.differences):
        adjusted = f", adjusted for {tests} comparisons" if tests > 1 else ""
        test = "Exact McNemar test" if baseline.yardstick.kind == "right" else "Paired t-test"
        say(f"\n{test}{adjusted}. It compares these weights; another --seed can differ too.")


def _rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    for flag, values in comparison.flags.items():
        yield f"--{flag}", *map(as_text, values)
    for title, cell in {**_ROWS, **comparison.runs[0].yardstick.rows}.items():
        cells = [_or_empty(cell, result) for result in comparison.runs]
        if any(cells):
            yield title, *cells
    for title, (name, spell) in _COSTS.items():
        figures = [getattr(result.run.cost, name) if result.run else None for result in comparison.runs]
        if any(figures):
            yield title, *(spell(figure) if figure else "" for figure in figures)


def _or_empty(cell: _Cell, result: Result) -> str:
    try:
        return cell(result.scores)
    except (KeyError, TypeError):
        return ""


def _verdict(baseline: Result, other: Result, difference: Difference) -> Iterator[str]:
    pair = f"{other.name} against {baseline.name}"
    if not difference.tested:
        cause = "they were scored on different images"
        if difference.num_examples or difference.seen_in_training:
            cause = f"they share only {difference.num_examples} image(s) that neither was trained on"
        yield f"{pair}: not tested, since {cause}."
        yield "  Run `kerastrain eval` on each with the same new --data, and compare the folders it writes."
        return
    yardstick, verdict = baseline.yardstick, "no significant difference"
    if difference.significant:
        improved = (difference.change < 0) == (yardstick.kind == "error")
        verdict = f"significantly {'better' if improved else 'worse'}"
    figures = (difference.change, *difference.interval)
    change, low, high = (f"{x:+.3g}" if yardstick.kind == "error" else f"{100 * x:+.2f}" for x in figures)
    unit = "" if yardstick.kind == "error" else " points"
    yield f"{pair}: {verdict} (p = {difference.p_value:.2g})."
    yield f"  {yardstick.title} {change}{unit} (95% interval {low} to {high})."
    same = baseline.scores["num_examples"] == other.scores["num_examples"] == difference.num_examples
    images = f"the same {difference.num_examples:,}" if same else f"the {difference.num_examples:,} shared"
    better, worse = ("right", "wrong") if yardstick.kind == "right" else ("better", "worse")
    yield f"  Of {images} images, {difference.gained:,} became {better} and {difference.lost:,} {worse}."
    if difference.seen_in_training:
        yield f"  Left out: {difference.seen_in_training:,} that one of them was trained on."
    if len({result.scores.get("data", {}).get("fingerprint") for result in (baseline, other)}) > 1:
        yield "  Their data sets differ, so images were matched by file name and label."
