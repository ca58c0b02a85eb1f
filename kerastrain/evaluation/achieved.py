"""What a model's calibration, target and `accepted` achieved on the scored images, in figures and words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.inference.predictor import Predictor
from kerastrain.significance import grouped_interval
from kerastrain.tasks.results import Outcomes
from kerastrain.tasks.task import Task


def target_rate(
    task: Task, outcomes: Outcomes, groups: np.ndarray, among: Any = True
) -> dict[str, Any] | None:
    """The recall or precision that has a target, on the examples that `among` marks."""
    if (trials := task.target_trials(outcomes)) is None:
        return None
    counted = trials[0] & among
    hits = trials[1][counted]
    return {
        "count": len(hits),
        "hits": int(hits.sum()),
        "value": float(hits.mean()) if len(hits) else None,
        "interval": list(grouped_interval(hits, groups[counted])) if len(hits) else [0.0, 1.0],
    }


def achieved(
    predictor: Predictor,
    outcomes: Outcomes,
    groups: np.ndarray,
    seen: np.ndarray,
    fitted: np.ndarray,
    cross_fitted: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The `decisions` of `eval.json`. The masks mark the images that were trained on, and fitted to."""
    summary = predictor.provenance["decisions"]
    task, accepted, fresh = predictor.task, outcomes.accepted, ~(seen | fitted)
    found: dict[str, Any] = {"task": task.to_json(), "target": target_rate(task, outcomes, groups, fresh)}
    if found["target"] is not None:
        found["target"]["cross_fitted"] = False
        if cross_fitted is not None and not fresh.any():
            found["target"] = {**cross_fitted, "cross_fitted": True}
    if accepted is not None:
        kept = task.score(outcomes.only(accepted), "all") if accepted.any() else None
        found["accepted"] = {"share": float(accepted.mean()), "score": kept and kept.score}
        found["accepted"]["headline"] = kept and kept.headline
        if outcomes.familiarity is not None:
            strange = ~accepted & (outcomes.familiarity <= summary["familiarity"]["false_alarm_rate"])
            found["unfamiliar"] = {
                "share": float(strange.mean()),
                "interval": grouped_interval(strange, groups),
            }
    found["fitted_here"] = bool((fitted & ~seen).any())
    return found | {"notes": [list(note) for note in _notes(task, summary, found)]}


def _notes(task: Task, summary: Mapping[str, Any], found: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yields sentences, each with whether it is a warning."""
    config, source = DecisionConfig.of(summary["settings"]), summary["fitted_on"]
    if source and (notes := task.fitted_notes()):
        images = "validation images" if source["method"] == "validation" else "out-of-fold predictions"
        caveat = ", which are scored here" if found["fitted_here"] else ""
        yield from notes
        yield f"That was fitted to {source['num_examples']:,} {images}{caveat}.", False
    elif config.calibrate and source is None:
        yield "Nothing is calibrated: the run has no validation split or --folds.", False
    if found["target"] is not None:
        yield _target_note(config, found["target"])
    if "accepted" in found:
        share, headline = found["accepted"]["share"], found["accepted"]["headline"]
        yield (
            f"Accepted: {share:.1%} of these images." + (f" On those: {headline}." if headline else ""),
            False,
        )
    if "unfamiliar" in found:
        yield _familiarity_note(summary["familiarity"], found["unfamiliar"])


def _target_note(config: DecisionConfig, result: Mapping[str, Any]) -> tuple[str, bool]:
    assert config.target is not None
    (rate, target), (low, high) = config.target, result["interval"]
    subject = f"{rate} of " + (f"'{config.positive_class}'" if config.positive_class else "accepted answers")
    images = (
        "in folds left out of the fit" if result["cross_fitted"] else "on images that it was not fitted to"
    )
    counts = f"{result['hits']:,} of {result['count']:,} {images}"
    # An interval this wide says nothing about a target inside it.
    if low < target < high and high - low > 0.2:
        return f"Too few images to tell the {subject}: {counts}. Score more new images with `eval`.", True
    verdict = "meets" if low >= target else "misses" if high < target else "is consistent with"
    return (
        f"The {subject} is {result['value']:.1%} ({counts}; 95% interval {low:.1%} to {high:.1%}), "
        f"which {verdict} the target of {100 * target:g}%.",
        high < target,
    )


def _familiarity_note(fitted: Mapping[str, Any], result: Mapping[str, Any]) -> tuple[str, bool]:
    rate, share = fitted["false_alarm_rate"], result["share"]
    if not rate:
        return "No image is refused as unfamiliar: --false_alarm_rate is 0, or too few were held out.", False
    text = f"Unfamiliar: {share:.1%} of these images, where false alarms are set at {rate:.1%}"
    if not fitted["held_out"]:
        return f"{text} of the training images. With no validation split, expect more on new ones.", False
    if result["interval"][0] > 2 * rate:
        return f"{text}. They differ from the training images.", True
    if fitted.get("from_scratch"):
        return f"{text}. A network trained from scratch finds many foreign images familiar.", False
    return f"{text}.", False
