"""The report of a multi-label model."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from kerastrain.charts import percent
from kerastrain.report import Finding, Gallery, Mistake, Report, Section, Table
from kerastrain.tasks import calibration
from kerastrain.tasks.judging import verdict
from kerastrain.tasks.multi_label.decision import TagDecision
from kerastrain.tasks.multi_label.scores import MultiLabelOutcomes, MultiLabelScores, TagScores
from kerastrain.tasks.multi_label.targets import listed
from kerastrain.tasks.results import Rate
from kerastrain.text import some

_FEW_EXAMPLES = 10
_LEAST_GAIN = 0.1  # of the way from guessing to a perfect ranking
_MISTAKES_OF_A_KIND = 24


def report_of(
    decision: TagDecision, outcomes: MultiLabelOutcomes, scores: MultiLabelScores, rates: Mapping[str, Rate]
) -> Report:
    rows, table = scores.per_class, _tag_table(scores)
    # By the best that its F1 may be, so that one image is no proof.
    weakest_first = sorted(
        (tag for tag, row in enumerate(rows) if row.support), key=lambda tag: rows[tag].f1_interval[1]
    )
    selecting = (
        "A tag is selected when its probability reaches its threshold. To trade recall for precision, set "
        "--target_recall, --target_precision or --threshold."
    )
    reading = "On the diagonal, a tag given 80% is there 8 times in 10."
    return Report(
        verdict=_verdict(decision, rates),
        figures=scores.figures(),
        findings=list(_findings(scores, [rows[tag] for tag in weakest_first])),
        decisions=list(_decisions(decision)),
        summary=[table.shortened(weakest_first)],
        sections=[
            Section("Tags", selecting, [table]),
            Section("Probabilities", reading, [calibration.diagram(scores.reliability)]),
        ],
        galleries=_galleries(outcomes),
        curves=[("f1", "F1 per image", percent)],
    )


def _verdict(decision: TagDecision, rates: Mapping[str, Rate]) -> Finding | None:
    """A target holds for each tag, so the verdict is that of the tag that does worst."""
    if decision.target is None or "target" not in rates:
        return None
    (name, target), whole, tags = decision.target, rates["target"], decision.targets.classes
    each = {tag: rates[str(number)] for number, tag in enumerate(tags)}
    missed = [tag for tag in tags if each[tag].interval[1] < target]
    tag = min(missed or tags, key=lambda tag: each[tag].interval[0])
    total, own = (f"{rate.hits:,} of {rate.count:,}" for rate in (whole, each[tag]))
    counted = f"Caught {total} tags" if name == "recall" else f"{total} selected tags were right"
    return verdict(f"{counted}; {own} for '{tag}', the least certain", each[tag], name, target)


def _findings(scores: MultiLabelScores, tested: list[TagScores]) -> Iterator[Finding]:
    if absent := [row for row in scores.per_class if not row.support]:
        yield Finding(f"Untested, since no scored image is known to have them: {_names(absent)}.", True)
    solid = [row for row in tested if _FEW_EXAMPLES <= row.support < row.known]
    if guessed := [row for row in solid if _gain(row) < _LEAST_GAIN]:
        yield Finding(f"Hardly better than guessing at {_names(guessed)}.", True)
    if len(tested) > 1 and (weakest := next((row for row in tested if row.f1 < 1), None)):
        right = f", and it is right {weakest.precision:.0%} of the time" if weakest.predicted else ""
        yield Finding(
            f"The weakest tag is '{weakest.name}': {weakest.recall:.0%} of its {weakest.support:,} images "
            f"get it{right}."
        )


def _gain(row: TagScores) -> float:
    chance = row.support / row.known
    return (row.average_precision - chance) / (1 - chance)


def _names(rows: Iterable[TagScores]) -> str:
    return some([f"'{row.name}'" for row in rows])


def _decisions(decision: TagDecision) -> Iterator[Finding]:
    if decision.slopes:
        yield Finding(
            "Each tag's probability was adjusted, so that a tag given 80% is there about 8 times in 10."
        )
    if decision.aim:
        yield Finding(f"Each tag's threshold is fitted for {decision.aim}.")
    elif decision.thresholds:
        yield Finding(f"The threshold for every tag is a probability of {decision.thresholds[0]:.4g}.")
    if names := some([f"'{tag}'" for tag in decision.unassured]):
        yield Finding(f"Too few or too hard held-out images to promise {decision.aim} for {names}.", True)


def _tag_table(scores: MultiLabelScores) -> Table:
    rows = [
        {
            "Tag": row.name,
            "Average precision": row.average_precision if row.support else None,
            "Precision": row.precision if row.predicted else None,
            "Recall": row.recall if row.support else None,
            "F1": row.f1 if row.support or row.predicted else None,
            "F1's 95% interval": row.f1_interval,
            "Images": row.support,
            "Threshold": f"{row.threshold:.2g}",
        }
        for row in scores.per_class
    ]
    together = {"Tag": "All together", "Precision": scores.micro_precision, "Recall": scores.micro_recall}
    return Table(rows, footer=[together], sortable=True)


def _galleries(outcomes: MultiLabelOutcomes) -> list[Gallery]:
    tags, targets, probabilities = outcomes.classes, outcomes.targets, outcomes.probabilities
    kinds = (
        ("Missed: in the label, but not selected", "no ", (targets == 1) & ~outcomes.selected, probabilities),
        ("False: selected, but not in the label", "", (targets == 0) & outcomes.selected, -probabilities),
    )

    def mistake(row: int, tag: int, prefix: str) -> Mistake:
        label = listed(tags, targets[row] == 1) or "no tag"
        return Mistake(
            row, outcomes.filenames[row], label, prefix + tags[tag], f"{probabilities[row, tag]:.0%}", tag
        )

    return [
        Gallery(
            title, [mistake(*pair, prefix) for pair in _worst_of_each_tag(wrong, order)], int(wrong.sum())
        )
        for title, prefix, wrong, order in kinds
        if wrong.any()
    ]


def _worst_of_each_tag(wrong: np.ndarray, order: np.ndarray) -> list[tuple[int, int]]:
    """Images with one wrong tag each. The tags take turns, so that the commonest does not fill the page."""
    left = np.where(wrong, order, np.inf)
    chosen: dict[int, int] = {}
    while len(chosen) < _MISTAKES_OF_A_KIND and np.isfinite(left).any():
        for tag in np.argsort(left.min(0), kind="stable").tolist():
            image = int(left[:, tag].argmin())
            if len(chosen) < _MISTAKES_OF_A_KIND and np.isfinite(left[image, tag]):
                chosen[image], left[image] = tag, np.inf
    return sorted(chosen.items(), key=lambda pair: order[pair])
