"""The report of an anomaly detector: a gate's, with the maps."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from kerastrain.report import Figure, Finding, Gallery, Mistake, Report
from kerastrain.tasks.anomaly.decision import AnomalyDecision, Bar
from kerastrain.tasks.anomaly.scores import AnomalyOutcomes, AnomalyScores
from kerastrain.tasks.results import Rate

_SHOWN = 16  # pictures in each gallery
_ENOUGH_TO_LEARN = 30  # different defects
_ADVICE = (
    "What the bars for a --false_alarm_rate of 0.2, 0.1, 0.05, 0.02 and 0.01 do to the images of the "
    "verdict, with 95% intervals in brackets. To use one, repeat train with that flag, which is quick."
)
_BLIND = (
    "Each patch is compared with good patches from anywhere in the picture. So a sound part in the wrong "
    "place, a missing one or a wrong count may pass, as may a flaw of a few pixels at --image_size. Another "
    "light or background may be rejected."
)


def report_of(
    decision: AnomalyDecision, outcomes: AnomalyOutcomes, scores: AnomalyScores, rates: Mapping[str, Rate]
) -> Report:
    assert decision.bar  # A run or an export always has one.
    alarms = Figure("Expected false alarms", f"{decision.bar.false_alarm_rate:.1%}", "of new good parts")
    return Report(
        verdict=decision.gate.verdict(rates),
        figures=[*scores.figures(), alarms],
        findings=list(_findings(decision.bar, outcomes, scores, rates)),
        decisions=list(_decisions(decision.bar, str(decision.targets.good))),
        sections=decision.gate.sections(rates, _ADVICE),
        galleries=list(_galleries(outcomes)),
    )


def _findings(
    bar: Bar, outcomes: AnomalyOutcomes, scores: AnomalyScores, rates: Mapping[str, Rate]
) -> Iterator[Finding]:
    defects = outcomes.evidence(outcomes.defect).only(outcomes.defect).num_groups
    if not defects:
        yield Finding(
            "No defect was scored, so nothing shows what this catches. Put a few in a folder beside the good "
            "parts' folder, and score them with `eval`.",
            True,
        )
    elif defects >= _ENOUGH_TO_LEARN:
        yield Finding(
            f"With {defects:,} defects there are enough to train a classifier, which often catches more "
            "of the kinds it has seen. Put some among the training images, and use --task=single_label "
            "with --good_class.",
            True,
        )
    rejected = rates.get("rejected")
    if rejected and rejected.interval[0] > bar.false_alarm_rate:
        yield Finding(
            "More good parts were rejected than chance explains, so they differ from those that were learnt. "
            "Add good parts from more days, batches and lights.",
            True,
        )
    if scores.located.count:
        yield Finding(f"The map's peak is within a patch of the mask in {scores.located.text} defects.")
    yield Finding(_BLIND)


def _decisions(bar: Bar, good: str) -> Iterator[Finding]:
    yield Finding(
        f"A part is anomalous from a score of {bar.threshold:.4g}, which about {bar.false_alarm_rate:.1%} of "
        f"new {good!r} parts reach."
    )
    if bar.false_alarm_rate > bar.asked + 1e-9:
        needed = f"at least {math.ceil(1 / bar.asked) - 1:,}" if bar.asked else "endlessly many"
        advice = "Add some. Shots of one part count once."
        yield Finding(f"--false_alarm_rate={bar.asked:g} takes {needed} different good parts. {advice}", True)


def _galleries(outcomes: AnomalyOutcomes) -> Iterator[Gallery]:
    defect, rejected, score = outcomes.defect, outcomes.anomalous, outcomes.anomaly_score
    kinds = {
        "Not caught": defect & ~rejected,
        "Rejected good parts": ~defect & rejected,
        "Caught": defect & rejected,
    }
    for title, marked in kinds.items():
        rows = np.flatnonzero(marked)[np.argsort(-score[marked], kind="stable")]
        shown = [
            Mistake(
                row,
                outcomes.filenames[row],
                outcomes.classes[int(defect[row])],
                "anomalous" if rejected[row] else "good",
                f"{score[row]:.3f}",
            )
            for row in rows[:: math.ceil(len(rows) / _SHOWN) or 1].tolist()
        ]
        if shown:
            yield Gallery(title, shown, len(rows))
