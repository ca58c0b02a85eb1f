"""The report of a single-label model."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image

from kerastrain.charts import Axis, Chart, Series, percent
from kerastrain.report import Finding, Gallery, Map, Matrix, Mistake, Report, Section, Table
from kerastrain.tasks import calibration, gates, thresholds
from kerastrain.tasks.results import Metric, Rate
from kerastrain.tasks.single_label.decision import ClassDecision
from kerastrain.tasks.single_label.scores import SingleLabelOutcomes, SingleLabelScores, weakest_first
from kerastrain.text import some

_MAX_GRID_CLASSES, _FOCUS_CLASSES = 20, 12
_MAX_MAP_SIDE, _MAX_MAP_CELLS = 250, 20_000
_RIGHT, _WRONG = (37, 99, 235), (220, 38, 38)
_MISTAKES_SHOWN = 48
_CONFIDENCES_SHOWN = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_POOR_CALIBRATION, _DOMINANT_SHARE = 0.05, 0.6
_TOP5 = Metric("top5_accuracy", "Top-5 accuracy", ".1%")


def report_of(
    decision: ClassDecision,
    outcomes: SingleLabelOutcomes,
    scores: SingleLabelScores,
    rates: Mapping[str, Rate],
) -> Report:
    gate, verdict, sure = decision.gate, None, rates.get("target")
    if gate:
        verdict = gate.verdict(rates)
    elif point := decision.operating_point:
        verdict = gates.verdict(f"{sure.text} accepted answers were right" if sure else "", sure, point.aim)
    return Report(
        verdict=verdict,
        figures=scores.figures(*[_TOP5] * (len(scores.per_class) > 5)),
        findings=list(_findings(scores)),
        decisions=list(_decisions(decision)),
        sections=[
            *(gate.sections(rates) if gate else ()),
            _confusion(scores),
            Section("Classes", "", [_class_table(scores)], in_terminal=True),
            *([_curves(scores)] if scores.ranking else ()),
            _confidence(scores, gated=bool(gate)),
        ],
        galleries=_galleries(outcomes),
        curves={"accuracy": "Accuracy"},
    )


def _findings(scores: SingleLabelScores) -> Iterator[Finding]:
    rows, confidence = scores.per_class, scores.mean_confidence
    largest, weakest = max(rows, key=lambda row: row.support), rows[weakest_first(rows)[0]]
    share = largest.support / scores.num_examples
    # By balanced accuracy, since a gate may give up accuracy on purpose.
    if share < 1 and scores.balanced_accuracy_interval[0] <= 1 / sum(row.support > 0 for row in rows):
        constant = f"always answering '{largest.name}' ({share:.1%})"
        yield Finding(f"Not clearly better than {constant}, as far as {scores.images} can show.", True)
    elif _DOMINANT_SHARE < share < 1:
        yield Finding(
            f"Always answering '{largest.name}' would score {share:.1%}; balanced accuracy is a fairer guide."
        )
    if absent := [f"'{row.name}'" for row in rows if not row.support]:
        yield Finding(f"Untested, since no scored image has them: {some(absent)}.", True)
    if weakest.recall < scores.accuracy:
        recognised = f"{weakest.recall:.0%} of its {weakest.support:,} are recognised"
        yield Finding(f"The weakest class is '{weakest.name}': {recognised}.")
    if confidence > max(scores.accuracy_interval[1], scores.accuracy + _POOR_CALIBRATION):
        yield Finding(
            f"The model is overconfident: {confidence:.0%} sure on average, and {scores.accuracy:.0%} right.",
            True,
        )


def _decisions(decision: ClassDecision) -> Iterator[Finding]:
    if decision.temperature != 1:
        change = "less" if decision.temperature > 1 else "more"
        yield Finding(
            f"The probabilities were made {change} sure than the network's own, so that answers of 90% are "
            "right about 9 times in 10."
        )
    for purpose, least in decision.cuts.items():
        yield Finding(f"The threshold for {purpose} is a probability of {least:.4g}.")
    if (point := decision.operating_point) and point.target and not point.assured:
        images = f"held-out {decision.gate.wanted if decision.gate else 'images'}"
        cause = f"no threshold is clearly that precise on the {images}"
        if point.evidence < (needed := thresholds.examples_needed(point.target)):
            cause = f"that takes at least {needed:,} independent {images}, and there are {point.evidence:,}"
        result = "The threshold is a best effort" if decision.cuts else "No threshold was set"
        yield Finding(
            f"A {point.rate} of {100 * point.target:g}% cannot be promised: {cause}. {result}.", True
        )


def _class_table(scores: SingleLabelScores) -> Table:
    # Read from the rarest mistake on, so that each class ends with its commonest.
    usual = {label: f"{scores.per_class[taken].name} ({n:,})" for label, taken, n in scores.mistakes[::-1]}
    rows = [
        {
            "Class": row.name,
            "Precision": row.precision if row.predicted else None,
            "Recall": row.recall if row.support else None,
            "Recall's 95% interval": row.recall_interval if row.support else None,
            "F1": row.f1 if row.support or row.predicted else None,
            "Images": row.support,
            "Most often taken for": usual.get(label),
        }
        for label, row in enumerate(scores.per_class)
    ]
    macro = scores.macro
    mean = {"Class": "Macro average", "Precision": macro.precision, "Recall": macro.recall, "F1": macro.f1}
    return Table(
        rows, footer=[mean], remark="Most often taken for", weakest_first=weakest_first(scores.per_class)
    )


def _confusion(scores: SingleLabelScores) -> Section:
    """All the classes when they fit; otherwise a map, and the classes of the commonest mistakes."""
    names = [row.name for row in scores.per_class]
    note = "A row is a label and a column an answer. Blue is right, red wrong, and shade the share of a row."
    if len(names) <= _MAX_GRID_CLASSES:
        return Section("Confusion", note, [Matrix(names, scores.confusion_matrix.tolist())])
    labels = list(dict.fromkeys(scores.mistakes[:, :2].ravel().tolist()))[:_FOCUS_CLASSES]
    cells = {(label, taken): count for label, taken, count in scores.confusions.tolist()}
    counts = {label: [cells.get((label, taken), 0) for taken in labels] for label in labels}
    focus = Matrix(
        [names[label] for label in labels],
        [[*row, scores.per_class[label].support - sum(row)] for label, row in counts.items()],
        f"The {len(labels)} classes in the commonest mistakes",
    )
    return Section("Confusion", note, [_overview(scores), focus] if labels else [_overview(scores)])


def _overview(scores: SingleLabelScores) -> Map:
    rows = scores.per_class
    block = math.ceil(len(rows) / _MAX_MAP_SIDE)
    side = math.ceil(len(rows) / block)
    labels, predicted, counts = scores.confusions.T
    shares = counts / np.array([row.support for row in rows])[labels]
    pixels = np.full((side, side, 3), 255.0)
    for chosen, colour in ((labels == predicted, _RIGHT), (labels != predicted, _WRONG)):
        # Each pixel shows its strongest cell: a mean would wash out one bad pair among many good ones.
        strength = np.zeros((side, side))
        np.maximum.at(strength, (labels[chosen] // block, predicted[chosen] // block), shares[chosen])
        ink = np.sqrt(strength)[..., None]
        pixels = pixels * (1 - ink) + np.array(colour) * ink
    picture = Image.fromarray(pixels.round().astype(np.uint8))
    return Map([row.name for row in rows], picture, block, scores.confusions[:_MAX_MAP_CELLS].tolist())


def _curves(scores: SingleLabelScores) -> Section:
    rocs, precisions, rows = [], [], []
    for curve, style in zip(scores.ranking, ("main", "second"), strict=False):
        name = "mean of classes" if curve.name is None else curve.name
        corners = [(0.0, 0.0), *zip(curve.false_positive_rate, curve.recall, strict=True), (1.0, 1.0)]
        rocs.append(Series(name, corners, style))
        precisions.append(Series(name, list(zip(curve.recall, curve.precision, strict=True)), style))
        rows.append({"Class": name, "ROC AUC": curve.roc_auc, "Average precision": curve.average_precision})
    rocs.append(Series("chance", [(0, 0), (1, 1)], "guide"))
    note = (
        "A class against the rest, at every threshold. To answer at another point of a curve, repeat train "
        "with --positive_class or --good_class, and --target_recall, --target_precision or --threshold."
    )
    roc = Chart("Recall against false positives (ROC)", rocs, "false positive rate")
    return Section(
        "Curves", note, [roc, Chart("Precision against recall", precisions, "recall"), Table(rows)]
    )


def _confidence(scores: SingleLabelScores, *, gated: bool) -> Section:
    """A gate's threshold is about what it catches, so it gets no advice on a least confidence."""
    note = f"Points under the diagonal are overconfident. They miss it by {scores.calibration_error:.1%}."
    if gated:
        return Section("Confidence", note, [calibration.diagram(scores.reliability)])
    kept = sorted({(row.coverage, row.accuracy) for row in scores.coverage if row.accuracy is not None})
    accuracies = Axis.over(min(0.99, *(accuracy for _, accuracy in kept)), 1, percent)
    coverage = Chart("Accuracy against coverage", [Series("accuracy", kept)], "answers kept", y=accuracies)
    rows = [
        {"Least confidence": f"{row.threshold:g}", "Kept": f"{row.coverage:.0%}", "Accuracy": row.accuracy}
        for row in scores.coverage
        if row.threshold in _CONFIDENCES_SHOWN
    ]
    note += " To send unsure images to a person, give --target_precision, or a confidence as --threshold."
    return Section("Confidence", note, [calibration.diagram(scores.reliability), coverage, Table(rows)])


def _galleries(outcomes: SingleLabelOutcomes) -> list[Gallery]:
    """A gate's misses come first, since its many rejections would otherwise crowd them out."""
    missed = np.isin(outcomes.labels, outcomes.flagged) & ~np.isin(outcomes.predicted, outcomes.flagged)
    kinds = {"Not caught": missed, "Most confident mistakes": ~outcomes.correct & ~missed}
    worst = np.lexsort((-outcomes.losses, -outcomes.confidence))  # The loss orders what rounds to certainty.
    found = {title: worst[marked[worst]].tolist() for title, marked in kinds.items() if marked.any()}

    def mistake(row: int) -> Mistake:
        label, answer = (outcomes.classes[x[row]] for x in (outcomes.labels, outcomes.predicted))
        return Mistake(row, outcomes.filenames[row], label, answer, f"{outcomes.confidence[row]:.0%}")

    each = _MISTAKES_SHOWN // max(len(found), 1)
    return [Gallery(title, list(map(mistake, rows[:each])), len(rows)) for title, rows in found.items()]
