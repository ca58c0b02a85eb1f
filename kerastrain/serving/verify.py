"""The check that a SavedModel passes before it is published."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from kerastrain.runtime import cores
from kerastrain.serving import loader
from kerastrain.serving.description import Check
from kerastrain.serving.probes import Probe, Probes
from kerastrain.serving.reference import CheckFailed, Reference
from kerastrain.serving.signatures import WRONG_SHAPE
from kerastrain.serving.warmup import read_warmup

log = logging.getLogger(__name__)

_LARGE_MODEL = 20 * 2**20  # bytes of weights


def verify(folder: Path, probes: Probes) -> Check:
    """Replays the warm-up file, runs larger batches, and compares every answer with Keras's.

    Malformed and empty requests follow, with oneDNN on, since its kernels abort on them. Meanwhile another
    process runs the network with oneDNN off, since a server may lack its kernels.
    """
    try:
        stored = zip(read_warmup(folder), probes.warmup, strict=True)
        good = [Probe(request, probe.rows) for request, probe in stored] + probes.batched
    except (tf.errors.OpError, ValueError) as error:
        raise CheckFailed(f"its warm-up requests cannot be read: {error}") from error
    plain = [probe for probe in good if probe.request.signature == "pixels"][:1]
    groups = _groups(folder, good)
    with ThreadPoolExecutor(1 + len(groups)) as pool:
        jobs = [pool.submit(_with_onednn, folder, group, probes) for group in groups]
        jobs.insert(0, pool.submit(loader.run_in_cpp, folder, _requests(plain)))
        probes.reference.answers  # noqa: B018 (computed while the loaders work)
    try:
        try:
            used, pairs = "c++", zip([plain, *groups], (job.result() for job in jobs), strict=True)
            difference = max(_compare_all(group, replies, probes.reference) for group, replies in pairs)
        except loader.LoaderUnavailable as error:
            log.warning(
                "TensorFlow's C++ loader cannot be opened (%s), so the export is checked in Python only.",
                error,
            )
            # Python refuses a wrong shape itself, before the graph sees it, so none is sent.
            replies = loader.run_in_python(folder, _requests(good))
            used, difference = "python", _compare_all(good, replies, probes.reference)
    except loader.LoadFailure as error:
        raise CheckFailed(f"it does not load: {error}") from error
    return Check(used, difference)


def _groups(folder: Path, probes: list[Probe]) -> list[list[Probe]]:
    """Splits a large model's probes between two processes, since each signature is prepared on one core."""
    if sum(path.stat().st_size for path in folder.glob("variables/*")) < _LARGE_MODEL or cores() < 2:
        return [probes]
    first = ("serving_default", "inference")
    return [[x for x in probes if (x.request.signature in first) == wanted] for wanted in (True, False)]


def _with_onednn(folder: Path, good: list[Probe], probes: Probes) -> list[loader.Reply]:
    """Returns the replies to `good`, once their signatures have dealt with malformed and empty requests."""
    names = {probe.request.signature for probe in good}
    malformed, empty = ([x for x in odd if x.signature in names] for odd in (probes.malformed, probes.empty))
    try:
        replies = loader.run_in_cpp(folder, [*_requests(good), *malformed, *empty], onednn=True)
    except loader.LoadFailure as error:
        loader.run_in_cpp(folder, _requests(good), onednn=True)  # If this fails too, the model is at fault.
        raise CheckFailed(f"a malformed request would stop the server: {error}") from error
    answers, others = replies[: len(good)], replies[len(good) :]
    if all(reply.error is None for reply in answers):
        _require_refusals(malformed, others[: len(malformed)])
        _require_empty_answers(empty, others[len(malformed) :])
    return answers


def _requests(probes: list[Probe]) -> list[loader.Query]:
    return [probe.request for probe in probes]


def _compare_all(probes: list[Probe], replies: list[loader.Reply], reference: Reference) -> float:
    return max(_compare(probe, reply, reference) for probe, reply in zip(probes, replies, strict=True))


def _compare(probe: Probe, reply: loader.Reply, reference: Reference) -> float:
    signature, task = probe.request.signature, reference.predictor.task
    where = f"signature {signature}, at batch size {len(probe.rows)},"
    if reply.error is not None:
        raise CheckFailed(f"{where} fails: {reply.error}")
    wanted = {"inference": {"output"}, "classify": {"classes", "scores"}}.get(signature, {*reference.answers})
    if reply.outputs.keys() != wanted:
        raise CheckFailed(f"{where} gives {sorted(reply.outputs)}, not {sorted(wanted)}.")
    served = reply.outputs
    if signature == "inference":
        served = {task.decision.served[0]: served["output"]}
    elif signature == "classify":
        if not np.array_equal(
            served["classes"], np.array([task.decision.served_names] * len(probe.rows), object)
        ):
            raise CheckFailed(f"{where} gives wrong classes.")
        served = {task.decision.served[0]: served["scores"]}
    return reference.compare(where, served, probe.rows)


def _require_refusals(requests: list[loader.Query], replies: list[loader.Reply]) -> None:
    for request, reply in zip(requests, replies, strict=True):
        if WRONG_SHAPE not in (reply.error or ""):
            (values,) = request.inputs.values()
            raise CheckFailed(
                f"signature {request.signature} does not refuse the shape {list(values.shape)} by name. "
                + (reply.error or "It answers.")
            )


def _require_empty_answers(requests: list[loader.Query], replies: list[loader.Reply]) -> None:
    for request, reply in zip(requests, replies, strict=True):
        if reply.error is not None or any(map(len, reply.outputs.values())):
            raise CheckFailed(
                f"signature {request.signature} has no empty answer for an empty batch. {reply.error or ''}"
            )
