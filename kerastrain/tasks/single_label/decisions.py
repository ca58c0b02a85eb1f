"""What a single-label model learns from held-out images: a temperature, and an operating point."""

from dataclasses import dataclass

import numpy as np

from kerastrain.tasks import thresholds

LEAST_TO_CALIBRATE = 10
_ENOUGH_LOGITS = 4_000_000
# A smaller temperature would magnify rounding, by which the served answers differ from the evaluated ones.
_LEAST_TEMPERATURE, _MOST_TEMPERATURE = 0.05, 20.0


@dataclass(frozen=True)
class OperatingPoint:
    rate: str  # "recall" or "precision"
    target: float
    # The least log-odds at which the positive class is answered. With no such class, the least confidence
    # that is accepted. It is None when no held-out image was of the positive class.
    threshold: float | None
    assured: bool
    evidence: int  # the independent held-out images of the positive class, or of all classes


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits that gives the least cross-entropy.

    One mistake more than was seen is assumed, as in Laplace's rule of succession. Otherwise images that are
    all answered rightly would ask for certainty.
    """
    from scipy.optimize import brentq
    from scipy.special import softmax

    every = slice(None, None, 1 + logits.size // _ENOUGH_LOGITS)
    logits, labels = logits[every], labels[every]
    own = np.arange(logits.shape[1]) == labels[:, None]
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * logits[own].mean() + doubt * np.where(own, -np.inf, logits).max(1).mean()

    def excess(log_temperature: float) -> float:  # the loss's slope, which falls as the temperature rises
        return float((softmax(logits / np.exp(log_temperature), 1) * logits).sum(1).mean() - wanted)

    low, high = np.log([_LEAST_TEMPERATURE, _MOST_TEMPERATURE])
    if excess(high) >= 0:
        return _MOST_TEMPERATURE
    if excess(low) <= 0:
        return _LEAST_TEMPERATURE
    return float(np.exp(brentq(excess, low, high, xtol=1e-6)))


def fit_operating_point(
    logits: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    positive: int | None,
    rate: str,
    target: float,
) -> OperatingPoint:
    """Takes calibrated logits. `positive` is the number of the class to detect, if there is one."""
    from scipy.special import logsumexp, softmax

    if positive is None:
        # Confidences that the export's float32 cannot tell apart must stay together.
        confidence = softmax(logits, 1).max(1).round(5)
        least, assured = thresholds.for_precision(confidence, logits.argmax(1) == labels, target, groups)
        evidence = thresholds.independent(np.ones(len(labels), bool), groups)
        return OperatingPoint(rate, target, max(0.0, least), assured, int(evidence))
    wanted = labels == positive
    if not wanted.any():
        return OperatingPoint(rate, target, None, False, 0)
    log_odds = logits[:, positive] - logsumexp(np.delete(logits, positive, 1), 1)
    fit = thresholds.for_recall if rate == "recall" else thresholds.for_precision
    evidence = int(thresholds.independent(wanted, groups))
    return OperatingPoint(rate, target, *fit(log_odds, wanted, target, groups), evidence)


def describe(point: OperatingPoint, positive_class: str | None) -> list[tuple[str, bool]]:
    """Says what the point does, and warns where it cannot promise its target. True marks a warning."""
    goal = f"{point.rate} of {100 * point.target:g}%"
    if point.threshold is None:
        return [(f"No held-out image is a '{positive_class}', so nothing was fitted for a {goal}.", True)]
    if positive_class is None:
        rule, images = f"An answer is accepted from a confidence of {point.threshold:.4g}", "held-out images"
    else:
        probability = np.exp(-np.logaddexp(0, -point.threshold))
        rule = f"The answer is '{positive_class}' from a probability of {probability:.4g}"
        images = f"held-out images of '{positive_class}'"
    notes = [(f"{rule}, for a {goal}.", False)]
    if not point.assured:
        needed = thresholds.examples_needed(point.target)
        cause = (
            f"that takes at least {needed:,} independent {images}, and there are {point.evidence:,}"
            if point.evidence < needed
            else f"no threshold is clearly that precise on the {images}"
        )
        notes.append((f"A {goal} cannot be promised: {cause}. The threshold is a best effort.", True))
    return notes
