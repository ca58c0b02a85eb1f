"""What the numbers mean, in sentences."""

from kerastrain.evaluation.results import SEEN_NAME
from kerastrain.tasks.results import Finding, Scores


def findings(scores: Scores) -> list[Finding]:
    """Reasons for doubt first."""
    checks = (seen_in_training, _own_splits, _left_out)
    found = [finding for check in checks if (finding := check(scores))] + scores.findings()
    return sorted(found, key=lambda finding: not finding.warning)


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
    if "validation" in scores.data["splits"]:
        return Finding(
            "Validation images also pick the best checkpoint, so this score can run a little high."
        )
    return None


def _left_out(scores: Scores) -> Finding | None:
    if count := scores.data.get("left_out"):
        return Finding(f"Left out for having a class that the model lacks: {count:,}.", True)
    return None
