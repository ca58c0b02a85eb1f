"""Words for what holds whatever the task: the score to quote, what may bias the others, and familiarity."""

import dataclasses
import math
from collections.abc import Iterator

from kerastrain.evaluation.achieved import Achieved, Unfamiliar
from kerastrain.evaluation.expected import Expected
from kerastrain.evaluation.results import SEEN_NAME, Evaluation, StoredEvaluation
from kerastrain.inference.provenance import DecisionSummary, FamiliarityBar
from kerastrain.report import Figure, Finding, Report
from kerastrain.tasks import scores_type
from kerastrain.tasks.results import Metric

_WIDE_INTERVAL = 0.15
_BASES = {
    "test": "{} test images",
    "validation": "{} validation images",
    "cross_validation": "cross-validation on {} training images",
}


def completed(report: Report, evaluation: Evaluation) -> Report:
    """Adds all that a task's own report of the scored images cannot know."""
    data, model, achieved = evaluation.data, evaluation.model, evaluation.decisions
    verdict, decisions = report.verdict, list(report.decisions)
    if achieved and model.decisions:
        decisions += _decisions(model.decisions, achieved, fitted=bool(decisions))
        if verdict and achieved.cross_fitted:
            basis = " Each of these held-out images was judged by a threshold fitted without it."
            verdict = dataclasses.replace(verdict, text=verdict.text + basis)
    facts = {
        "Data": data.source,
        "Data fingerprint": data.fingerprint,
        "Model": model.model,
        "Weights": f"{model.checkpoint}, step {model.step:,}" if model.step is not None else "",
        "Weights' SHA-256": model.weights_sha256,
        "Versions": ", ".join(f"{name} {version}" for name, version in model.versions.items()),
    }
    return dataclasses.replace(
        report,
        lead=f"Scored on {evaluation.scores.images} of {data.source}.",
        verdict=verdict,
        figures=[*_main_figures(evaluation), *report.figures[1:]],
        findings=[*_findings(evaluation), *report.findings],
        decisions=decisions,
        facts={topic: text for topic, text in facts.items() if text},
    )


def statement(evaluation: Evaluation | StoredEvaluation) -> str:
    """The score to quote on one line, with what it rests on. Failing that, the score of the scored images."""
    metric = scores_type(evaluation.task).metrics[0]
    if evaluation.expected is None:
        score = metric.text(getattr(evaluation, metric.key))
        return f"{metric.title} {score} on {evaluation.num_examples:,} images ({evaluation.split})"
    figure = _expected_figure(metric, evaluation.expected)
    return f"{figure.title} {figure.value} ({figure.note})"


def drift(unfamiliar: Unfamiliar) -> str:
    """The warning for images of which more are unfamiliar than chance explains."""
    return (
        f"{unfamiliar.count:,} of these pictures ({unfamiliar.share:.1%}) look unlike the training images, "
        f"where about {unfamiliar.ordinary_share:.1%} of ordinary ones do. That is more than chance "
        "explains: the camera, the light or the subject has changed, and the model's score may not hold."
    )


def _main_figures(evaluation: Evaluation) -> Iterator[Figure]:
    """The score to quote, and then the scored images' own where it is another, with the reason."""
    scores, expected, metric = evaluation.scores, evaluation.expected, evaluation.scores.metrics[0]
    if expected is not None:
        yield _expected_figure(metric, expected)
    if evaluation.seen_in_training:
        reason = f"not to be quoted: {evaluation.seen_in_training:,} of them are not new to the model"
    elif expected is not None and expected.basis == "cross_validation":
        reason = f"95% interval {metric.span(scores.interval)}; fewer groups, so less to go by"
    else:
        return
    yield Figure(f"{metric.title} on {scores.images}", metric.text(scores.score), reason)


def _expected_figure(metric: Metric, expected: Expected) -> Figure:
    (low, high), groups = expected.interval, expected.num_groups
    basis = _BASES[expected.basis].format(f"{expected.num_examples:,}")
    if groups < expected.num_examples:
        basis += f" in {groups:,} group{'s' * (groups > 1)}"
    name = metric.title if metric.title.isupper() else metric.title.lower()
    span = metric.span((-math.inf if low is None else low, high))
    return Figure(f"Expected {name}", metric.text(expected.score), f"95% interval {span}; from {basis}")


def _findings(evaluation: Evaluation) -> Iterator[Finding]:
    data, expected = evaluation.data, evaluation.expected
    metric, folded = evaluation.scores.metrics[0], evaluation.cross_validation
    if count := evaluation.seen_in_training:
        listed = f" {SEEN_NAME} lists them for --exclude." if count < evaluation.num_examples else ""
        yield Finding(
            f"The model was trained on images scored here, or on copies or other shots of them: {count:,} of "
            f"these {evaluation.num_examples:,}. They never count in the expected score.{listed}",
            True,
        )
    elif count is None:
        yield Finding(
            "Nothing shows whether the model was trained on some of these images, since its run or the run's "
            "data is not at hand. If it was, the score is too good. For an export, name its --run_dir too.",
            True,
        )
    if expected is not None and expected.interval[1] - (expected.interval[0] or 0) > _WIDE_INTERVAL:
        yield Finding(
            f"The expected score is uncertain. It rests on {expected.num_groups:,} independent images or "
            "groups, so more objects will narrow its interval, and more shots of the same ones will not.",
            True,
        )
    if data.left_out:
        yield Finding(f"Left out for having no label that the model knows: {data.left_out:,}.", True)
    if expected is None or not data.trained_on:
        return
    if expected.basis == "cross_validation":
        yield Finding(
            "In cross-validation each image is answered by a model fitted without it. The same images picked "
            "the model's settings, so the score can run a little high. The tables are of the scored images."
        )
    elif folded is not None and folded.num_groups:
        yield Finding(
            f"Cross-validation on {folded.num_examples:,} training images gave {metric.text(folded.score)}. "
            "Those images also picked the model's settings, so the score to quote is that of the others."
        )
    if expected.basis == "validation" and evaluation.model.step:
        yield Finding("Validation images also pick the best checkpoint, so this score can run a little high.")


def _decisions(summary: DecisionSummary, achieved: Achieved, *, fitted: bool) -> Iterator[Finding]:
    """`fitted` tells whether the task has said that it fitted something."""
    if (origin := summary.fitted_on) and fitted:
        count = f"{origin.num_examples:,}"
        images = f"{count} validation images"
        if origin.method == "out of fold":
            images = f"{count} training images, each answered by a model fitted without it"
        caveat = " Some of them are scored here." if achieved.fitted_here else ""
        yield Finding(f"That was set from {images}.{caveat}")
    elif summary.config.calibrate and origin is None:
        yield Finding("Nothing is calibrated: the run has no validation split or --folds.")
    if summary.familiarity and achieved.unfamiliar:
        yield _familiarity(summary.familiarity, achieved.unfamiliar)
    if accepted := achieved.accepted:
        yield Finding(
            f"The output `accepted` is true for {accepted.share:.1%} of these images. It says that an answer "
            "needs no person to check it, not that a part passed."
            + (f" On those images: {accepted.headline}." if accepted.headline and accepted.share < 1 else "")
        )


def _familiarity(bar: FamiliarityBar, unfamiliar: Unfamiliar) -> Finding:
    if not bar.false_alarm_rate:
        return Finding("No picture is called unfamiliar: --false_alarm_rate is 0, or too few were held out.")
    if unfamiliar.drift:
        return Finding(drift(unfamiliar), True)
    text = (
        f"Unfamiliar pictures: {unfamiliar.share:.1%} of these look unlike the training images, as about "
        f"{bar.false_alarm_rate:.1%} of ordinary ones do by design. This is not about wrong answers."
    )
    if not bar.held_out:
        return Finding(f"{text} With no validation split to set it by, expect a larger share of new ones.")
    if bar.from_scratch:
        return Finding(f"{text} A network trained from scratch finds many foreign pictures familiar.")
    return Finding(text)
