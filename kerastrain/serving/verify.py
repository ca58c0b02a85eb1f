"""The check that an export passes before it is published."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from kerastrain.errors import KerastrainError
from kerastrain.serving import loader
from kerastrain.serving.probes import Probe, Probes
from kerastrain.serving.warmup import read_warmup
from kerastrain.tasks import Task

log = logging.getLogger(__name__)

# On log-probabilities, where neither a saturated softmax nor a flat one hides an error. Rounding grows
# with the logits, so this is multiplied by the largest of them.
_TOLERANCE = 2e-4
_LEAST_PROBABILITY = 1e-30
_SCORES = {"inference": "output", "classify": "scores"}


class CheckFailed(KerastrainError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The export failed its check and was not published: {cause}")


class AnswersDiffer(CheckFailed):
    """The export runs, but its probabilities are not Keras's."""


@dataclass(frozen=True)
class Check:
    loader: str  # "c++", or "python" where that loader cannot be opened
    largest_difference: float  # from Keras, in probability


def verify(folder: Path, probes: Probes, task: Task) -> Check:
    """Replays the warm-up file, runs larger batches, and compares every answer with Keras's."""
    expected = [*probes.warmup, *probes.batched]
    if not all(np.isfinite(probe.logits).all() for probe in expected):
        raise CheckFailed("the network's answers are not finite. Export an earlier --checkpoint.")
    try:
        requests = read_warmup(folder) + [probe.request for probe in probes.batched]
    except tf.errors.OpError as error:
        raise CheckFailed(f"its warm-up requests cannot be read: {error.message}") from error
    try:
        used, replies = _run(folder, requests)
    except loader.LoadFailure as error:
        raise CheckFailed(f"it does not load: {error}") from error
    names = np.array(task.served_names, object)
    differences = [
        _compare(request.signature, reply, probe, names)
        for request, reply, probe in zip(requests, replies, expected, strict=True)
    ]
    return Check(used, max(differences))


def _run(folder: Path, requests: list[loader.Request]) -> tuple[str, list[loader.Reply]]:
    try:
        return "c++", loader.run_in_cpp(folder, requests)
    except loader.LoaderUnavailable as error:
        log.warning(
            "TensorFlow's C++ loader cannot be opened (%s), so the export is checked in Python only.", error
        )
        return "python", loader.run_in_python(folder, requests)


def _compare(signature: str, reply: loader.Reply, probe: Probe, names: np.ndarray) -> float:
    logits, expected = probe.logits, probe.probabilities
    where = f"signature {signature}, at batch size {len(logits)},"
    if reply.error is not None:
        raise CheckFailed(f"{where} fails: {reply.error}")
    served = reply.outputs[_SCORES.get(signature, "probabilities")]
    if served.shape != (len(logits), len(names)):
        raise CheckFailed(f"{where} gives scores of shape {served.shape} for {len(names)} classes.")
    difference = float(np.abs(served - expected).max())
    ratios = np.maximum(served, _LEAST_PROBABILITY) / np.maximum(expected, _LEAST_PROBABILITY)
    if not np.abs(np.log(ratios)).max() <= _TOLERANCE * max(1, np.abs(logits).max()):
        raise AnswersDiffer(f"{where} differs from Keras by {difference:.2g} in probability.")
    best = served.argmax(-1)
    labels = {"class_id": best, "class_name": names[best], "classes": np.tile(names, (len(best), 1))}
    for key, value in reply.outputs.items():
        if key in labels and not np.array_equal(value, labels[key]):
            raise CheckFailed(f"{where} gives a wrong {key}.")
    return difference
