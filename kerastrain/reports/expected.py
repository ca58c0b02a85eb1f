"""Words for what holds whatever the task: the score to quote, what may bias it, and familiarity."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kerastrain.evaluation.achieved import Achieved, Unfamiliar
from kerastrain.evaluation.expected import Expected
from kerastrain.evaluation.results import SEEN_NAME, Evaluation, StoredEvaluation
from kerastrain.inference.provenance import DecisionSummary
from kerastrain.report import Figure, Finding, Report
from kerastrain.tasks import scores_type
from kerastrain.tasks.results import Metric, Scores

_WIDE_INTERVAL = 0.15
_BASES = {
    "test": "{:,} test images",
    "validation": "{:,} validation images",
    "cross_validation": "cross-validation on {:,} training images",
}


def completed(report: Report, shown: Scores, evaluation: Evaluation) -> Report:
    """Adds all that a task's own report cannot know. `shown` are the scores of that report's images."""
    data, model, achieved = evaluation.data, evaluation.model, evaluation.decisions
    verdict, decisions = report.verdict, list(report.decisions)
    lead = f"Scored on {shown.images} of {data.source}."
    if seen := evaluation.num_examples - shown.num_examples:
        lead += f" That leaves out {seen:,} that are not new to the model."
    if evaluation.expected and evaluation.expected.basis == "cross_validation":
        lead += " Cross-validation rests on more new objects, so it gives the score to quote."
    if achieved and model.decisions:
        decisions += _decisions(model.decisions, achieved, shown.metrics[0], fitted=bool(decisions))
        if verdict and achieved.cross_fitted:
            verdict = replace(
                verdict, text=f"{verdict.text} That counts held-out images, by cross-validation."
            )
    facts = {
        "Data": data.source,
        "Data fingerprint": data.fingerprint,
        "Model": model.model,
        "Weights": f"{model.checkpoint}, step {model.step:,}" if model.step is not None else "",
        "Weights' SHA-256": model.weights_sha256,
        "Versions": ", ".join(f"{name} {version}" for name, version in model.versions.items()),
    }
    figures = _figures(report.figures, shown, evaluation)
    report = replace(report, lead=lead, verdict=verdict, decisions=decisions, facts=facts)
    return replace(report, figures=figures, findings=[*_findings(evaluation), *report.findings])


def statement(evaluation: Evaluation | StoredEvaluation) -> str:
    """The score to quote on one line, with what it rests on. Failing that, the score of the scored images."""
    metric = scores_type(evaluation.task).metrics[0]
    if evaluation.expected is not None:
        return _expected_figure(metric, evaluation.expected).text
    score = metric.text(getattr(evaluation, metric.key))
    return f"{metric.title} {score} on {evaluation.num_examples:,} images ({evaluation.split})"


def drift(unfamiliar: Unfamiliar) -> str:
    """The warning for images of which more are unfamiliar than chance explains."""
    return (
        f"{unfamiliar.count:,} of these pictures ({unfamiliar.share:.1%}) look unlike the training images, "
        f"where about {unfamiliar.ordinary_share:.1%} of ordinary ones do. That is more than chance "
        "explains: the camera, the light or the subject has changed, and the model's score may not hold."
    )


def _figures(own: Sequence[Figure], shown: Scores, evaluation: Evaluation) -> list[Figure]:
    """The score to quote comes first. A figure of other images than that one says which."""
    scores, expected, metric = evaluation.scores, evaluation.expected, shown.metrics[0]
    main = [_expected_figure(metric, expected)] if expected else []
    if (count := evaluation.seen_in_training) and not math.isnan(scores.score):
        reason = f"not to be quoted: {count:,} of them are not new to the model"
        main.append(Figure(f"{metric.title} on all {scores.images}", metric.text(scores.score), reason))
    if expected and expected.basis == "cross_validation" and count != scores.num_examples:
        return [*main, *(replace(one, title=f"{one.title} on {shown.images}") for one in own)]
    return [*main, *own[1:]] if main else list(own)


def _expected_figure(metric: Metric, expected: Expected) -> Figure:
    (low, high), groups = expected.interval, expected.num_groups
    basis = _BASES[expected.basis].format(expected.num_examples)
    if groups < expected.num_examples:
        basis += f" in {groups:,} group{'s' * (groups > 1)}"
    name = metric.title if metric.title.isupper() else metric.title.lower()
    span = metric.span((-math.inf if low is None else low, high))
    return Figure(f"Expected {name}", metric.text(expected.score), f"95% interval {span}; from {basis}")


def _findings(evaluation: Evaluation) -> Iterator[Finding]:
    data, expected = evaluation.data, evaluation.expected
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
    if data.left_out:
        yield Finding(f"Left out for having no label that the model knows: {data.left_out:,}.", True)
    if expected and expected.interval[1] - (expected.interval[0] or 0) > _WIDE_INTERVAL:
        yield Finding(
            f"The expected score is uncertain. It rests on {expected.num_groups:,} independent images or "
            "groups, so more objects will narrow its interval, and more shots of the same ones will not.",
            True,
        )
    if expected and expected.basis != "test" and data.trained_on:
        yield Finding(
            "Each image behind the expected score was answered by a model that did not learn from it. The "
            "same images picked the model, so the score can run a little high. A test split picks nothing."
        )


def _decisions(
    summary: DecisionSummary, achieved: Achieved, metric: Metric, *, fitted: bool
) -> Iterator[Finding]:
    """`fitted` tells whether the task has said that it fitted something."""
    if (origin := summary.fitted_on) and fitted:
        images = "validation images"
        if origin.method == "out of fold":
            images = "training images, each answered by a model fitted without it"
        yield Finding(f"What was fitted rests on {origin.num_examples:,} {images}.")
    elif summary.config.calibrate and origin is None:
        yield Finding("Nothing is calibrated: the run has no validation split or --folds.")
    if (unfamiliar := achieved.unfamiliar) and unfamiliar.drift:
        yield Finding(drift(unfamiliar), True)
    elif unfamiliar and (bar := summary.familiarity) and bar.false_alarm_rate:
        caveat = " A network trained from scratch finds many foreign pictures familiar." * bar.from_scratch
        if not bar.held_out:
            caveat = " With no validation split to set it by, expect a larger share of new ones."
        yield Finding(
            f"Unfamiliar pictures: {unfamiliar.share:.1%} look unlike the training images. By design, "
            f"{bar.false_alarm_rate:.1%} of ordinary ones do. This is not about wrong answers.{caveat}"
        )
    if (accepted := achieved.accepted) and accepted.share < 1:
        score = "" if accepted.score is None else f" Of those: {metric.title} {metric.text(accepted.score)}."
        yield Finding(
            f"The output 'accepted' is true for {accepted.share:.1%} of the scored images. It says that an "
            f"answer needs no person to check it, not that a part passed.{score}"
        )
