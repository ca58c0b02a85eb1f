"""What the numbers mean, in sentences."""

from dataclasses import dataclass

from kerastrain.evaluation.results import SEEN_NAME
from kerastrain.significance import wilson_interval
from kerastrain.tasks.single_label.scores import Scores

_WIDE_INTERVAL = 0.1
_POOR_CALIBRATION = 0.05
_TARGETS = (0.9, 0.95, 0.99, 0.999)
_LEAST_KEPT = 30


@dataclass(frozen=True)
class Finding:
    text: str
    warning: bool = False


def findings(scores: Scores) -> list[Finding]:
    """Reasons for doubt first."""
    checks = (
        seen_in_training,
        _own_splits,
        _left_out,
        _baseline,
        _few,
        _absent,
        _weakest,
        _confused,
        _calibration,
        _threshold,
    )
    found = [finding for check in checks if (finding := check(scores))]
    return sorted(found, key=lambda finding: not finding.warning)


def seen_in_training(scores: Scores) -> Finding | None:
    if not scores.seen_in_training:
        return None
    text = (
        f"The model was trained on images scored here, {scores.seen_in_training:,} of these "
        f"{scores.num_examples:,}, so expect less on new ones."
    )
    if (unseen := scores.data.get("unseen_accuracy")) is not None:
        text += f" {SEEN_NAME} lists them for --exclude. On the others, its accuracy is {unseen:.1%}."
    return Finding(text, True)


def _own_splits(scores: Scores) -> Finding | None:
    counted = scores.seen_in_training is not None
    if scores.data.get("changed_since_training") and not counted:
        return Finding(
            "This is the training source, changed or split differently, so it may hold training images.",
            True,
        )
    if not scores.data.get("trained_on"):
        return None
    if "train" in scores.data["splits"]:
        text = "The model was trained on images scored here, so expect less on new ones."
        return None if counted else Finding(text, True)
    if "validation" in scores.data["splits"]:
        return Finding(
            "Validation images also pick the best checkpoint, so this score can run a little high."
        )
    return None


def _left_out(scores: Scores) -> Finding | None:
    if count := scores.data.get("left_out"):
        return Finding(f"Left out for having a class that the model lacks: {count:,}.", True)
    return None


def _baseline(scores: Scores) -> Finding | None:
    largest = max(scores.per_class, key=lambda row: row.support)
    share = largest.support / scores.num_examples
    if share == 1:
        return None
    if scores.accuracy_interval[0] <= share:
        return Finding(f"Not clearly better than always answering '{largest.name}' ({share:.1%}).", True)
    if share > 0.6:
        return Finding(
            f"Always answering '{largest.name}' would score {share:.1%}; macro F1 is a fairer guide."
        )
    return None


def _few(scores: Scores) -> Finding | None:
    low, high = scores.accuracy_interval
    if high - low <= _WIDE_INTERVAL:
        return None
    return Finding(
        f"With a sample of only {scores.num_examples:,}, the true accuracy could be anywhere from "
        f"{low:.0%} to {high:.0%}.",
        True,
    )


def _absent(scores: Scores) -> Finding | None:
    absent = [row.name for row in scores.per_class if not row.support]
    if not absent:
        return None
    others = f" or {len(absent) - 1:,} more" if len(absent) > 1 else ""
    return Finding(f"Untested: no images of '{absent[0]}'{others} were scored.", True)


def _weakest(scores: Scores) -> Finding | None:
    def best_case(index: int) -> float:  # so that a class of one image is not named on no evidence
        row = scores.per_class[index]
        return wilson_interval(round(row.recall * row.support), row.support)[1]

    present = [index for index, row in enumerate(scores.per_class) if row.support]
    row = scores.per_class[min(present, key=best_case)]
    if len(present) < 2 or row.recall >= scores.accuracy:
        return None
    return Finding(
        f"The weakest class is '{row.name}': {row.recall:.0%} of its {row.support:,} are recognised."
    )


def _confused(scores: Scores) -> Finding | None:
    mistakes = scores.mistakes
    if not len(mistakes) or mistakes[0, 2] < 2:
        return None
    label, predicted, count = mistakes[0]
    return Finding(
        f"The commonest mistake is '{scores.per_class[label].name}' taken for "
        f"'{scores.per_class[predicted].name}': {count:,} of {mistakes[:, 2].sum():,} mistakes."
    )


def _calibration(scores: Scores) -> Finding | None:
    low, high = scores.accuracy_interval
    confidence = scores.mean_confidence
    if low <= confidence <= high or abs(confidence - scores.accuracy) < _POOR_CALIBRATION:
        return None
    return Finding(
        f"The model is {'over' if confidence > high else 'under'}confident: "
        f"{confidence:.0%} sure on average, and {scores.accuracy:.0%} right.",
        confidence > high,
    )


def _threshold(scores: Scores) -> Finding | None:
    target = next((target for target in _TARGETS if target > scores.accuracy + 0.005), None)
    for row in scores.coverage:
        if target and row.count >= _LEAST_KEPT and row.accuracy and row.accuracy >= target:
            return Finding(
                f"Keeping only answers of confidence {row.threshold:g} or more covers {row.coverage:.0%} "
                f"of these images at {row.accuracy:.1%} accuracy."
            )
    return None
