"""Says in sentences what an evaluation's scores mean, and what may have biased them."""

from typing import NamedTuple

from kerastrain.evaluation.results import SEEN_NAME
from kerastrain.tasks.results import Finding, Scores


def findings(scores: Scores) -> list[Finding]:
    """The findings on the scored data and the task's own, with the warnings first."""
    checks = (seen_in_training, _own_splits, _left_out)
    found = [finding for check in checks if (finding := check(scores))] + scores.findings()
    return sorted(found, key=lambda finding: not finding.warning)


class CrossValidated(NamedTuple):
    figure: str
    interval: str
    line: str


def cross_validated(scores: Scores) -> CrossValidated | None:
    if (found := scores.cross_validation) is None:
        return None
    style = ".1%" if found["headline"].endswith("%") else ".3f"
    low, high = (format(end, style) for end in found["interval"])
    return CrossValidated(
        format(found["score"], style),
        f"{low.rstrip('%')}–{high}",
        f"{found['headline']} in {found['folds']}-fold cross-validation on {found['num_examples']:,} "
        f"training images (95% interval {low} to {high})",
    )


def statement(scores: Scores) -> str:
    """The main score and the cross-validated one, a line each, with the images that they rest on."""
    line, folded = scores.summary().lines[0], cross_validated(scores)
    return f"{line}\n{folded.line}" if folded else line


def seen_in_training(scores: Scores) -> Finding | None:
    if not scores.seen_in_training:
        return None
    text = (
        f"The model was trained on images scored here, {scores.seen_in_training:,} of these "
        f"{scores.num_examples:,}, so expect less on new ones."
    )
    if unseen := scores.data.get("unseen"):
        text += f" {SEEN_NAME} lists them for --exclude. On the others: {unseen['headline']}."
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
    only_head = scores.model.get("step") == 0 and scores.model.get("checkpoint", "").startswith("step-")
    if "validation" in scores.data["splits"] and not only_head:
        return Finding(
            "Validation images also pick the best checkpoint, so this score can run a little high."
        )
    return None


def _left_out(scores: Scores) -> Finding | None:
    if count := scores.data.get("left_out"):
        return Finding(f"Left out for having no label that the model knows: {count:,}.", True)
    return None
