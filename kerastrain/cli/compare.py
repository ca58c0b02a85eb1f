"""`kerastrain compare`."""

from collections.abc import Callable, Iterator
from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.config.flagfile import as_text
from kerastrain.evaluation.results import StoredEvaluation
from kerastrain.tasks import scores_type
from kerastrain.text import duration
from kerastrain.workflows import api
from kerastrain.workflows.compare import Comparison, Difference, Result

_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "Step time": ("step_ms", "{:,.1f} ms".format),
    "Images per second": ("images_per_second", "{:,.0f}".format),
    "Training time": ("train_seconds", duration),
}


def run(values: dict[str, Any]) -> None:
    show(api.compare(**values))


def show(comparison: Comparison) -> None:
    for result in comparison.runs:
        if count := result.scores.seen_in_training:
            say(
                f"Warning: {result.name} was trained on {count:,} of the {result.scores.num_examples:,} "
                "images that it was scored on, or on their twins, so its scores on them run high."
            )
    table(("", *(result.name for result in comparison.runs)), _rows(comparison))
    baseline, *others = comparison.runs
    for other, difference in zip(others, comparison.differences, strict=True):
        say()
        for line in _verdict(baseline, other, difference):
            say(line.replace("\n", "\\n"))
    if tests := sum(difference.tested for difference in comparison.differences):
        adjusted = f", adjusted for {tests} comparisons" if tests > 1 else ""
        say(f"\nA paired test by group{adjusted}. It compares these weights; another --seed can differ too.")


def _rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    for flag, values in comparison.flags.items():
        yield f"--{flag}", *map(as_text, values)
    columns = [_cells(result.scores) for result in comparison.runs]
    for title in columns[0]:
        if any(column[title] for column in columns):
            yield title, *(column[title] for column in columns)
    for title, (name, spell) in _COSTS.items():
        figures = [getattr(result.run.cost, name) if result.run else None for result in comparison.runs]
        if any(figures):
            yield title, *(spell(figure) if figure else "" for figure in figures)


def _cells(scores: StoredEvaluation) -> dict[str, str]:
    """One run's column, by the title of each row. A cell is empty where the run lacks the figure."""
    metrics, expected, step = scores_type(scores.task).metrics, scores.expected, scores.model.step
    interval = scores.values.get(f"{metrics[0].key}_interval") or [None]
    figures = {x.title: x.text(scores.values[x.key]) if x.key in scores.values else "" for x in metrics}
    folded = expected and expected.basis == "cross_validation"
    return {
        "Expected, by cross-validation": metrics[0].text(expected.score) if expected and folded else "",
        "Scored on": f"{scores.num_examples:,} {scores.split}",
        "Weights of step": "" if step is None else f"{step:,}",
        metrics[0].title: "",
        "95% interval": "" if None in interval else metrics[0].span(interval),
    } | figures


def _verdict(baseline: Result, other: Result, difference: Difference) -> Iterator[str]:
    pair = f"{other.name} against {baseline.name}"
    if not difference.tested:
        cause = "they were scored on different images"
        if difference.num_examples or difference.seen_in_training:
            cause = f"they share only {difference.num_examples} image(s) that neither was trained on"
        yield f"{pair}: not tested, since {cause}."
        yield "  Run `kerastrain eval` on each with the same new --data, and compare the folders it writes."
        return
    metric, count, verdict = baseline.per_image, difference.num_examples, "no significant difference"
    if difference.significant:
        verdict = (
            f"significantly {'better' if (difference.change > 0) == metric.higher_is_better else 'worse'}"
        )
    change, low, high = (format(x, f"+{metric.style}") for x in (difference.change, *difference.interval))
    yield f"{pair}: {verdict} (p = {difference.p_value:.2g})."
    yield f"  {metric.title} {change} (95% interval {low} to {high})."
    same = baseline.scores.num_examples == other.scores.num_examples == count
    images = f"the same {count:,} images" if same else f"the {count:,} shared images"
    if difference.num_groups < count:
        images += f" in {difference.num_groups:,} group(s)"
    yield f"  Of {images}, {difference.gained:,} are answered better and {difference.lost:,} worse."
    if difference.seen_in_training:
        yield f"  Left out: {difference.seen_in_training:,} that one of them was trained on."
    if baseline.scores.data.fingerprint != other.scores.data.fingerprint:
        yield "  Their data sets differ, so images were matched by file name and label."
