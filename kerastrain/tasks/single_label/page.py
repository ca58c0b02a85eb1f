"""What the report shows of a single-label model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kerastrain.charts import Axis, Chart, Series, chart, percent, share_axis
from kerastrain.tasks.single_label import confusion
from kerastrain.text import printable

if TYPE_CHECKING:
    from kerastrain.tasks.single_label.scores import SingleLabelScores

_THRESHOLDS_SHOWN = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def page(scores: SingleLabelScores) -> dict[str, Any]:
    overview = confusion.overview(scores)
    return {
        "num_mistakes": int(scores.mistakes[:, 2].sum()),
        "grid": confusion.grid(scores),
        "overview": overview,
        "pairs": scores.mistakes[: 18 if overview else max(5, len(scores.per_class))].tolist(),
        "usual": confusion.usual_mistakes(scores),
        "ranking": ranking_charts(scores),
        "reliability": reliability_diagram(scores),
        "coverage": coverage_curve(scores),
        "thresholds": [row for row in scores.coverage if row.threshold in _THRESHOLDS_SHOWN],
    }


def ranking_charts(scores: SingleLabelScores) -> list[Chart]:
    """The ROC curves, and precision against recall."""
    rocs, precisions = [], []
    for curve, style in zip(scores.ranking, ("main", "second"), strict=False):
        name = "mean of classes" if curve.name is None else printable(curve.name)
        corners = [(0.0, 0.0), *zip(curve.false_positive_rate, curve.recall, strict=True), (1.0, 1.0)]
        rocs.append(Series(name, corners, style))
        precisions.append(Series(name, list(zip(curve.recall, curve.precision, strict=True)), style))
    if not rocs:
        return []
    axis, chance = Axis.over(0, 1, percent), Series("chance", [(0, 0), (1, 1)], "guide")
    return [
        chart("Recall against false positives (ROC)", [*rocs, chance], axis, axis, "false positive rate"),
        chart("Precision against recall", precisions, axis, axis, "recall"),
    ]


def reliability_diagram(scores: SingleLabelScores) -> Chart:
    bins = Series(
        "accuracy",
        [(row.confidence, row.accuracy) for row in scores.reliability],
        notes=[
            f"{row.count:,} answers at {row.confidence:.1%} confidence: {row.accuracy:.1%} right"
            for row in scores.reliability
        ],
    )
    axis = Axis.over(0, 1, percent)
    series = [bins, Series("ideal", [(0, 0), (1, 1)], "guide")]
    return chart("Reliability", series, axis, axis, "confidence")


def coverage_curve(scores: SingleLabelScores) -> Chart:
    points = sorted({(row.coverage, row.accuracy) for row in scores.coverage if row.accuracy is not None})
    accuracies = share_axis(min(accuracy for _, accuracy in points), 1)
    series = [Series("accuracy", points)]
    return chart("Accuracy against coverage", series, Axis.over(0, 1, percent), accuracies, "answers kept")
