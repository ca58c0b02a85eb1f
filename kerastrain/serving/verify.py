"""The check that a SavedModel passes before it is published."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from kerastrain.serving import loader
from kerastrain.serving.description import Check
from kerastrain.serving.probes import Probe, Probes
from kerastrain.serving.reference import CheckFailed, Reference
from kerastrain.serving.signatures import WRONG_SHAPE
from kerastrain.serving.warmup import read_warmup

log = logging.getLogger(__name__)


def verify(folder: Path, probes: Probes) -> Check:
    """Replays the warm-up file, runs larger batches, and compares every answer with Keras's.

    Meanwhile a second process gets malformed requests. It has oneDNN on, whose kernels abort on them.
    """
    try:
        requests = read_warmup(folder) + [probe.request for probe in probes.batched]
    except tf.errors.OpError as error:
        raise CheckFailed(f"its warm-up requests cannot be read: {error.message}") from error
    with ThreadPoolExecutor(2) as pool:
        good = pool.submit(loader.run_in_cpp, folder, requests)
        odd = pool.submit(loader.run_in_cpp, folder, [*probes.malformed, *probes.empty], onednn=True)
        probes.reference.answers  # noqa: B018 (computed while the loaders work)
    try:
        try:
            used, replies = "c++", good.result()
        except loader.LoaderUnavailable as error:
            log.warning(
                "TensorFlow's C++ loader cannot be opened (%s), so the export is checked in Python only.",
                error,
            )
            used, replies = "python", loader.run_in_python(folder, requests)
    except loader.LoadFailure as error:
        raise CheckFailed(f"it does not load: {error}") from error
    pairs = zip([*probes.warmup, *probes.batched], replies, strict=True)
    check = Check(used, max(_compare(probe, reply, probes.reference) for probe, reply in pairs))
    if used == "c++":  # Python refuses a wrong shape itself, before the graph sees it.
        try:
            _require_refusals(probes, odd.result())
        except loader.LoadFailure as error:
            raise CheckFailed(f"a malformed request would stop the server: {error}") from error
    return check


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
        served = {task.served[0]: served["output"]}
    elif signature == "classify":
        if not np.array_equal(served["classes"], np.array([task.served_names] * len(probe.rows), object)):
            raise CheckFailed(f"{where} gives wrong classes.")
        served = {task.served[0]: served["scores"]}
    return reference.compare(where, served, probe.rows)


def _require_refusals(probes: Probes, replies: list[loader.Reply]) -> None:
    count = len(probes.malformed)
    for request, reply in zip(probes.malformed, replies[:count], strict=True):
        if WRONG_SHAPE not in (reply.error or ""):
            (values,) = request.inputs.values()
            raise CheckFailed(
                f"signature {request.signature} does not refuse the shape {list(values.shape)} by name. "
                + (reply.error or "It answers.")
            )
    for request, reply in zip(probes.empty, replies[count:], strict=True):
        if reply.error is not None or any(map(len, reply.outputs.values())):
            raise CheckFailed(
                f"signature {request.signature} has no empty answer for an empty batch. {reply.error or ''}"
            )
