"""The report of a multi-label model."""

from collections.abc import Iterator, Mapping

import numpy as np

from kerastrain.evidence import taking_turns
from kerastrain.report import Finding, Gallery, Mistake, Report, Section, Table
from kerastrain.tasks import calibration, gates
from kerastrain.tasks.multi_label.decision import TagDecision
from kerastrain.tasks.multi_label.scores import MultiLabelOutcomes, MultiLabelScores
from kerastrain.tasks.results import Rate
from kerastrain.text import some

_MISTAKES_OF_A_KIND = 24
_SELECTING = (
    "A tag is selected when its probability reaches its threshold. To trade recall for precision, set "
    "--target_recall, --target_precision or --threshold."
)


def report_of(
    decision: TagDecision, outcomes: MultiLabelOutcomes, scores: MultiLabelScores, rates: Mapping[str, Rate]
) -> Report:
    rows, reliability = scores.per_class, calibration.diagram(scores.reliability)
    # By the best that its F1 may be, so that one image is no proof.
    tested = (tag for tag, row in enumerate(rows) if row.support)
    weakest_first = sorted(tested, key=lambda tag: rows[tag].f1_interval[1])
    return Report(
        verdict=_verdict(decision.targets.classes, rates, decision.target) if decision.target else None,
        figures=scores.figures(),
        findings=list(_findings(scores, weakest_first)),
        decisions=list(_decisions(decision)),
        sections=[
            Section("Tags", _SELECTING, [_tag_table(scores, weakest_first)], in_terminal=True),
            Section("Probabilities", "On the diagonal, 80% is right 8 times in 10.", [reliability]),
        ],
        galleries=_galleries(decision, outcomes),
        curves={"f1": "F1 per image"},
    )


def _verdict(tags: tuple[str, ...], rates: Mapping[str, Rate], target: gates.Target) -> Finding:
    """A target holds for each tag, so the verdict is that of the tag that does worst."""
    if (whole := rates.get("target")) is None:
        return gates.verdict("", None, None)
    counted = (
        f"Caught {whole.text} tags" if target[0] == "recall" else f"{whole.text} selected tags were right"
    )
    each = {tag: rates[str(number)] for number, tag in enumerate(tags) if str(number) in rates}
    if not each:  # Earlier releases stored only the rate of all tags together.
        return gates.verdict(counted, whole, target)
    missed = [tag for tag in tags if each[tag].interval[1] < target[1]]
    tag = min(missed or tags, key=lambda tag: each[tag].interval[0])
    return gates.verdict(f"{counted}; {each[tag].text} for '{tag}', the least certain", each[tag], target)


def _findings(scores: MultiLabelScores, weakest_first: list[int]) -> Iterator[Finding]:
    if absent := [f"'{row.name}'" for row in scores.per_class if not row.support]:
        yield Finding(f"Untested, since no scored image is known to have them: {some(absent)}.", True)
    tested = [scores.per_class[tag] for tag in weakest_first]
    if weakest := next((row for row in tested if row.f1 < 1), None):
        right = f", and it is right {weakest.precision:.0%} of the time" if weakest.predicted else ""
        found = f"{weakest.recall:.0%} of its {weakest.support:,} images get it{right}"
        yield Finding(f"The weakest tag is '{weakest.name}': {found}.", weakest.f1_interval[1] < 0.5)


def _decisions(decision: TagDecision) -> Iterator[Finding]:
    if decision.slopes:
        yield Finding("Each tag's probability was adjusted, so that 80% is right about 8 times in 10.")
    if decision.aim:
        yield Finding(f"Each tag's threshold is fitted for {decision.aim}.")
    if names := some([f"'{tag}'" for tag in decision.unassured]):
        yield Finding(f"Too few or too hard held-out images to promise {decision.aim} for {names}.", True)


def _tag_table(scores: MultiLabelScores, weakest_first: list[int]) -> Table:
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
    return Table(rows, footer=[together], weakest_first=weakest_first)


def _galleries(decision: TagDecision, outcomes: MultiLabelOutcomes) -> list[Gallery]:
    targets, probabilities = outcomes.targets, outcomes.probabilities
    kinds = {
        "Missed: in the label, but not selected": ((targets == 1) & ~outcomes.selected, probabilities),
        "False: selected, but not in the label": ((targets == 0) & outcomes.selected, -probabilities),
    }

    def mistake(row: int, tag: int) -> Mistake:
        label = decision.targets.describe(targets[row])
        answer = ("no " if targets[row, tag] else "") + outcomes.classes[tag]
        return Mistake(row, outcomes.filenames[row], label, answer, f"{probabilities[row, tag]:.0%}", tag)

    return [
        Gallery(title, [mistake(*pair) for pair in _worst_of_each_tag(wrong, order)], int(wrong.sum()))
        for title, (wrong, order) in kinds.items()
        if wrong.any()
    ]


def _worst_of_each_tag(wrong: np.ndarray, order: np.ndarray) -> list[list[int]]:
    """Pairs of an image and a wrong tag. The tags take turns, lest the commonest fill the page."""
    pairs = np.argwhere(wrong)[np.argsort(order[wrong], kind="stable")]
    return pairs[taking_turns(pairs[:, 1], _MISTAKES_OF_A_KIND)].tolist()
