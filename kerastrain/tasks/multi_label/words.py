"""A multi-label model's scores for a reader: the terminal's summary, the findings and the report's charts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kerastrain.charts import Axis, Series, chart, percent
from kerastrain.tasks.results import Finding, Summary

if TYPE_CHECKING:
    from kerastrain.tasks.multi_label.scores import MultiLabelScores, TagScores

_ALL_TAGS_UP_TO, _WEAKEST_SHOWN = 20, 10
_FEW_EXAMPLES = 10
_WIDE_INTERVAL = 0.1
_LEAST_GAIN = 0.1  # of the way from guessing to a perfect ranking


def summary(scores: MultiLabelScores) -> Summary:
    rows, heading = [row for row in scores.per_class if row.known], "Tag"
    if len(rows) > _ALL_TAGS_UP_TO:
        rows = [row for row in rows if row.support]
        heading = f"Weakest of {len(rows):,} tags"
        rows = sorted(rows, key=lambda row: row.average_precision)[:_WEAKEST_SHOWN]
    low, high = scores.micro_f1_interval
    return Summary(
        (heading, "Average precision", "Precision", "Recall", "F1", "Threshold", "Images"),
        [
            (
                row.name,
                *(f"{rate:.3f}" for rate in (row.average_precision, row.precision, row.recall, row.f1)),
                f"{row.threshold:.2f}",
                f"{row.support:,}",
            )
            for row in rows
        ],
        [
            f"{scores.headline} on {scores.images}",
            f"Micro F1 {scores.micro_f1:.3f} (95% interval {low:.3f} to {high:.3f}), "
            f"macro F1 {scores.macro_f1:.3f}, every tag right for {scores.exact_match:.1%} of the images",
        ],
    )


def findings(scores: MultiLabelScores) -> list[Finding]:
    found, rows = [], scores.per_class
    tested = [row for row in rows if row.support]
    if unknown := [row for row in rows if not row.known]:
        found.append(Finding(f"Untested: the data does not say which images have {_some(unknown)}.", True))
    if absent := [row for row in rows if row.known and not row.support]:
        text = f"Untested: no scored image has {_some(absent)}. Such a tag counts as 0 in the means"
        others = sum(row.average_precision for row in tested) / max(len(tested), 1)
        found.append(Finding(f"{text}; the other tags' mean average precision is {others:.3f}.", True))
    low, high = scores.micro_f1_interval
    if high - low > _WIDE_INTERVAL:
        text = f"With a sample of only {scores.num_examples:,}, the true micro F1 could be anywhere from"
        found.append(Finding(f"{text} {low:.2f} to {high:.2f}.", True))
    if few := [row for row in tested if row.support < _FEW_EXAMPLES]:
        found.append(Finding(f"Fewer than {_FEW_EXAMPLES} scored images have {_some(few)}: a rough score."))
    solid = [row for row in tested if _FEW_EXAMPLES <= row.support < row.known]
    if guessed := [row for row in solid if _gain(row) < _LEAST_GAIN]:
        found.append(Finding(f"Hardly better than guessing at {_some(guessed)}.", True))
    weakest = min(solid, key=lambda row: row.f1, default=None)
    if weakest and len(solid) > 1 and weakest.f1 < 1:
        found.append(
            Finding(
                f"The weakest tag is '{weakest.name}': {weakest.recall:.0%} of its {weakest.support:,} "
                f"images get it, and it is right {weakest.precision:.0%} of the time."
            )
        )
    return found


def page(scores: MultiLabelScores) -> dict[str, Any]:
    axis, curve = Axis.over(0, 1, percent), scores.precision_curve
    bins = Series(
        "present",
        [(row.probability, row.present) for row in scores.reliability],
        notes=[
            f"{row.count:,} tags at {row.probability:.1%} probability: {row.present:.1%} present"
            for row in scores.reliability
        ],
    )
    trade = [
        Series("one threshold", [(at / (len(curve) - 1), value) for at, value in enumerate(curve)]),
        Series("selected", [(scores.micro_recall, scores.micro_precision)], "second"),
    ]
    ideal = Series("ideal", [(0, 0), (1, 1)], "guide")
    hits = sum(round(row.recall * row.support) for row in scores.per_class)
    return {
        "reliability": chart("Reliability", [bins, ideal], axis, axis, "probability"),
        "trade": chart("Precision of all tags", trade, axis, axis, "recall"),
        "totals": {
            "missed": sum(row.support for row in scores.per_class) - hits,
            "false": sum(row.predicted for row in scores.per_class) - hits,
        },
    }


def _gain(row: TagScores) -> float:
    chance = row.support / row.known
    return (row.average_precision - chance) / (1 - chance)


def _some(rows: list[TagScores]) -> str:
    more = f" or {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return ", ".join(f"'{row.name}'" for row in rows[:3]) + more
