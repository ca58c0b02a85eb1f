"""`kerastrain compare`."""

from collections.abc import Callable, Iterator
from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.config.flagfile import as_text
from kerastrain.text import duration
from kerastrain.workflows import api
from kerastrain.workflows.compare import Comparison, Difference, Result

# A title, and its cell for a run; a cell stays empty where the run lacks the figure.
_ROWS: dict[str, Callable[[Result], str]] = {
    "Scored on": lambda run: f"{run.scores['num_examples']:,} {run.scores['split']}",
    "Weights of step": lambda run: f"{run.scores['model']['step']:,}",
    "Accuracy": lambda run: f"{run.accuracy:.2%}",
    "95% interval": lambda run: "{:.1%} to {:.1%}".format(*run.scores["accuracy_interval"]),
    "Loss": lambda run: f"{run.scores['loss']:.4f}",
    "Macro F1": lambda run: f"{run.scores['macro']['f1']:.3f}",
    "Calibration error": lambda run: f"{run.scores['calibration_error']:.1%}",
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
        say(f"\nExact McNemar test{adjusted}. It compares these weights; another --seed can differ too.")


def _rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    for flag, values in comparison.flags.items():
        yield f"--{flag}", *map(as_text, values)
    for title, cell in _ROWS.items():
        cells = [_or_empty(cell, result) for result in comparison.runs]
        if any(cells):
            yield title, *cells
    for title, (name, spell) in _COSTS.items():
        figures = [getattr(result.run.cost, name) if result.run else None for result in comparison.runs]
        if any(figures):
            yield title, *(spell(figure) if figure else "" for figure in figures)


def _or_empty(cell: Callable[[Result], str], result: Result) -> str:
    try:
        return cell(result)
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
    verdict = "no significant difference"
    if difference.significant:
        verdict = f"significantly {'better' if difference.change > 0 else 'worse'}"
    low, high = (100 * bound for bound in difference.interval)
    yield f"{pair}: {verdict} (p = {difference.p_value:.2g})."
    yield f"  Accuracy {100 * difference.change:+.2f} points (95% interval {low:+.2f} to {high:+.2f})."
    same = baseline.scores["num_examples"] == other.scores["num_examples"] == difference.num_examples
    images = f"the same {difference.num_examples:,}" if same else f"the {difference.num_examples:,} shared"
    yield f"  Of {images} images, {difference.gained:,} became right and {difference.lost:,} wrong."
    if difference.seen_in_training:
        yield f"  Left out: {difference.seen_in_training:,} that one of them was trained on."
    if len({result.scores.get("data", {}).get("fingerprint") for result in (baseline, other)}) > 1:
        yield "  Their data sets differ, so images were matched by file name and label."
