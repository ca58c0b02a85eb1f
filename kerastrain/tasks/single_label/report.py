"""The report of a single-label model."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image

from kerastrain.charts import Series, chart, percent, share_axis
from kerastrain.report import Figure, Finding, Gallery, Map, Matrix, Mistake, Report, Section, Table
from kerastrain.tasks import calibration, thresholds
from kerastrain.tasks.judging import verdict
from kerastrain.tasks.results import Metric, Rate
from kerastrain.tasks.single_label.decision import ClassDecision
from kerastrain.tasks.single_label.scores import SingleLabelOutcomes, SingleLabelScores, weakest_first
from kerastrain.text import some

MAX_GRID_CLASSES = 20
_FOCUS_CLASSES = 12
_MAX_MAP_SIDE, _MAX_MAP_CELLS = 250, 20_000
_RIGHT, _WRONG = (37, 99, 235), (220, 38, 38)
_MISTAKES_SHOWN = 48
_CONFIDENCES_SHOWN = (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_GATE_THRESHOLDS = (0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.99)
_POOR_CALIBRATION, _DOMINANT_SHARE = 0.05, 0.6


def report_of(
    decision: ClassDecision,
    outcomes: SingleLabelOutcomes,
    scores: SingleLabelScores,
    rates: Mapping[str, Rate],
) -> Report:
    classes, gate = _class_table(scores), _gate(decision, outcomes)
    sections = (
        gate,
        _confusion(scores),
        Section("Classes", "", [classes]),
        _curves(scores),
        _confidence(scores),
    )
    trade = [part for part in gate.parts if isinstance(part, Table)] if gate else []
    return Report(
        verdict=_verdict(decision, rates),
        figures=list(_figures(decision, scores, rates)),
        findings=list(_findings(scores)),
        decisions=list(_decisions(decision)),
        summary=[*trade, classes.shortened(weakest_first(scores.per_class))],
        sections=[section for section in sections if section],
        galleries=_galleries(outcomes),
        curves=[("accuracy", "Accuracy", percent)],
    )


def _sides(decision: ClassDecision) -> tuple[str, str]:
    """What the images to catch are called, and the others."""
    if decision.good_class is None:
        return f"'{decision.positive_class}' images", "others"
    return "defects", "good parts"


def _titles(decision: ClassDecision) -> tuple[str, str]:
    wanted, others = _sides(decision)
    return f"Caught {wanted}", f"Rejected {others}"


def _verdict(decision: ClassDecision, rates: Mapping[str, Rate]) -> Finding | None:
    point, aimed = decision.operating_point, rates.get("target")
    if point is None or not rates:
        return None
    if not any(rate.count for rate in rates.values()):
        return Finding("No image here can check the threshold. Score new images with `eval`.", True)
    phrases, (wanted, others) = [], _sides(decision)
    if (caught := rates.get("caught")) and (rejected := rates.get("rejected")):
        phrases.append(f"Caught {caught.hits:,} of {caught.count:,} {wanted}")
        phrases.append(f"rejected {rejected.hits:,} of {rejected.count:,} {others}")
    elif aimed and point.rate == "recall":
        phrases.append(f"Caught {aimed.hits:,} of {aimed.count:,} {wanted}")
    if aimed and point.rate != "recall":
        answers = "rejections" if decision.flagged else "accepted answers"
        phrases.append(f"{aimed.hits:,} of {aimed.count:,} {answers} were right")
    if aimed and point.rate and point.target:
        return verdict("; ".join(phrases), aimed, point.rate, point.target)
    return Finding("; ".join(phrases) + ".")


def _figures(
    decision: ClassDecision, scores: SingleLabelScores, rates: Mapping[str, Rate]
) -> Iterator[Figure]:
    yield from scores.figures()
    titles = dict(zip(("caught", "rejected"), _titles(decision), strict=True))
    if decision.operating_point and decision.operating_point.rate != "recall":
        titles["target"] = "Precision" if decision.flagged else "Accepted answers right"
    for key, title in titles.items():
        if (rate := rates.get(key)) and rate.value is not None:
            yield Metric(key, title, ".1%").figure(rate.value, rate.interval)
    if len(scores.per_class) > 5:
        top5 = Metric("top5_accuracy", "Top-5 accuracy", ".1%")
        yield top5.figure(scores.top5_accuracy, scores.top5_accuracy_interval)
    yield Figure(
        "Calibration error",
        f"{scores.calibration_error:.1%}",
        f"{scores.mean_confidence:.1%} sure on average",
    )


def _findings(scores: SingleLabelScores) -> Iterator[Finding]:
    rows, (low, high), mistakes = scores.per_class, scores.accuracy_interval, scores.mistakes
    largest = max(rows, key=lambda row: row.support)
    share = largest.support / scores.num_examples
    # By balanced accuracy, since a gate may give up accuracy on purpose.
    if share < 1 and scores.balanced_accuracy_interval[0] <= 1 / sum(row.support > 0 for row in rows):
        yield Finding(f"Not clearly better than always answering '{largest.name}' ({share:.1%}).", True)
    elif _DOMINANT_SHARE < share < 1:
        yield Finding(
            f"Always answering '{largest.name}' would score {share:.1%}; balanced accuracy is a fairer guide."
        )
    if absent := [f"'{row.name}'" for row in rows if not row.support]:
        yield Finding(f"Untested, since no scored image has them: {some(absent)}.", True)
    weakest = rows[weakest_first(rows)[0]]
    if weakest.recall < scores.accuracy:
        yield Finding(
            f"The weakest class is '{weakest.name}': "
            f"{weakest.recall:.0%} of its {weakest.support:,} are recognised."
        )
    if len(mistakes) and mistakes[0, 2] > 1:
        label, predicted, count = mistakes[0]
        yield Finding(
            f"The commonest mistake is '{rows[label].name}' taken for '{rows[predicted].name}': "
            f"{count:,} of {mistakes[:, 2].sum():,} mistakes."
        )
    confidence = scores.mean_confidence
    if not low <= confidence <= high and abs(confidence - scores.accuracy) >= _POOR_CALIBRATION:
        yield Finding(
            f"The model is {'over' if confidence > high else 'under'}confident: "
            f"{confidence:.0%} sure on average, and {scores.accuracy:.0%} right.",
            confidence > high,
        )


def _decisions(decision: ClassDecision) -> Iterator[Finding]:
    if decision.temperature != 1:
        change = "less" if decision.temperature > 1 else "more"
        yield Finding(
            f"The probabilities were made {change} sure than the network's own, so that answers of 90% are "
            "right about 9 times in 10."
        )
    if (point := decision.operating_point) is None:
        return
    goal = f"{point.rate} of {100 * (point.target or 0):g}%"
    images = f"held-out {_sides(decision)[0] if decision.flagged else 'images'}"
    if point.threshold is None:
        yield Finding(f"There are no {images}, so nothing was fitted for a {goal}.", True)
        return
    for purpose, least in decision.cuts.items():
        yield Finding(
            f"The threshold for {purpose} is a probability of "
            f"{least:.4g}{f', for a {goal}' if point.target else ''}."
        )
    if point.target and not point.assured:
        needed = thresholds.examples_needed(point.target)
        cause = f"no threshold is clearly that precise on the {images}"
        if point.evidence < needed:
            cause = f"that takes at least {needed:,} independent {images}, and there are {point.evidence:,}"
        yield Finding(f"A {goal} cannot be promised: {cause}. The threshold is a best effort.", True)


def _gate(decision: ClassDecision, outcomes: SingleLabelOutcomes) -> Section | None:
    """What other thresholds would catch and reject."""
    if (odds := outcomes.flag_odds) is None:
        return None
    wanted = np.isin(outcomes.labels, outcomes.flagged)
    tried = [(least, "", odds >= math.log(least / (1 - least))) for least in _GATE_THRESHOLDS]
    tried += [
        (least, " (in use)", np.isin(outcomes.predicted, outcomes.flagged))
        for least in decision.cuts.values()
    ]
    rows = {}  # one for each distinct result
    for least, remark, answered in sorted(tried, key=lambda trial: trial[:2]):
        result = tuple(_share_of(int(answered[among].sum()), int(among.sum())) for among in (wanted, ~wanted))
        if remark or result not in rows:
            rows[result] = {"Threshold": f"{least:.4g}{remark}"} | dict(
                zip(_titles(decision), result, strict=True)
            )
    note = (
        "What each threshold does to the images that are scored here. To use one, repeat train with "
        "--threshold; nothing is trained again. A row that is picked for looking best will do a little worse "
        "on new images, which --target_recall allows for."
    )
    return Section("Caught against rejected", note, [Table(list(rows.values()))])


def _share_of(count: int, total: int) -> str:
    return f"{count:,} of {total:,}" + (f" ({count / total:.0%})" if total else "")


def _class_table(scores: SingleLabelScores) -> Table:
    mistakes = scores.mistakes
    firsts = mistakes[np.unique(mistakes[:, 0], return_index=True)[1]].tolist()
    usual = {label: f"{scores.per_class[taken].name} ({count:,})" for label, taken, count in firsts}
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
    return Table(rows, footer=[mean], remark="Most often taken for", sortable=True)


def _confusion(scores: SingleLabelScores) -> Section:
    parts: list[Matrix | Map] = [overview(scores)] if len(scores.per_class) > MAX_GRID_CLASSES else []
    if (grid := matrix(scores)).names:
        parts.append(grid)
    note = "A row is a label and a column an answer. Blue is right, red wrong, and shade the share of a row."
    return Section("Confusion", note, parts)


def matrix(scores: SingleLabelScores) -> Matrix:
    """All the classes when they fit; otherwise those of the commonest mistakes, pair by pair."""
    rows = scores.per_class
    if len(rows) <= MAX_GRID_CLASSES:
        return Matrix([row.name for row in rows], scores.confusion_matrix.tolist())
    labels = list(dict.fromkeys(scores.mistakes[:, :2].ravel().tolist()))[:_FOCUS_CLASSES]
    cells = {(label, taken): count for label, taken, count in scores.confusions.tolist()}
    counts = [[cells.get((label, taken), 0) for taken in labels] for label in labels]
    return Matrix(
        [rows[label].name for label in labels],
        [[*row, rows[label].support - sum(row)] for label, row in zip(labels, counts, strict=True)],
        f"The {len(labels)} classes in the commonest mistakes",
    )


def overview(scores: SingleLabelScores) -> Map:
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


def _curves(scores: SingleLabelScores) -> Section | None:
    if not scores.ranking:
        return None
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
    roc = chart("Recall against false positives (ROC)", rocs, "false positive rate")
    return Section(
        "Curves", note, [roc, chart("Precision against recall", precisions, "recall"), Table(rows)]
    )


def _confidence(scores: SingleLabelScores) -> Section:
    kept = sorted({(row.coverage, row.accuracy) for row in scores.coverage if row.accuracy is not None})
    accuracies = share_axis(min(accuracy for _, accuracy in kept), 1)
    coverage = chart("Accuracy against coverage", [Series("accuracy", kept)], "answers kept", y=accuracies)
    rows = [
        {
            "Confidence": f"{row.threshold:.2f} or more" if row.threshold else "any",
            "Kept": _share_of(row.count, scores.num_examples),
            "Accuracy": None if row.accuracy is None else f"{row.accuracy:.1%}",
        }
        for row in scores.coverage
        if row.threshold in _CONFIDENCES_SHOWN
    ]
    note = (
        "Points under the diagonal are overconfident. To send unsure images to a person, fit a threshold "
        "with --target_precision, or give one from the table as --threshold."
    )
    return Section("Confidence", note, [calibration.diagram(scores.reliability), coverage, Table(rows)])


def _galleries(outcomes: SingleLabelOutcomes) -> list[Gallery]:
    """A gate's misses come first, since its many rejections would otherwise crowd them out."""
    wrong, names = ~outcomes.correct, outcomes.classes
    missed = np.isin(outcomes.labels, outcomes.flagged) & ~np.isin(outcomes.predicted, outcomes.flagged)
    kinds = {"Not caught": missed, "Most confident mistakes": wrong & ~missed}
    found = {title: np.flatnonzero(marked) for title, marked in kinds.items() if marked.any()}
    galleries = []
    for title, rows in found.items():
        # The loss orders the answers that round to certainty.
        worst = rows[np.lexsort((-outcomes.losses[rows], -outcomes.confidence[rows]))]
        mistakes = [
            Mistake(
                row,
                outcomes.filenames[row],
                names[outcomes.labels[row]],
                names[outcomes.predicted[row]],
                f"{outcomes.confidence[row]:.0%}",
            )
            for row in worst[: _MISTAKES_SHOWN // len(found)].tolist()
        ]
        galleries.append(Gallery(title, mistakes, len(rows)))
    return galleries
