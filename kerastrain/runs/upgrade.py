"""Brings what earlier releases wrote to today's form. No other module knows an older format.

Both releases wrote a `format_version` of 1 for classes and of 2 for tags and numbers, so below 3 the number
does not tell which release wrote a file. Files are upgraded as they are read, and stay as they are on disk.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from kerastrain.config.data import ConversionConfig
from kerastrain.records import duplicates, groups, placing
from kerastrain.records.depth import Range
from kerastrain.records.encoding import Encoded, store
from kerastrain.records.source import Source
from kerastrain.records.splitting import TRAIN, VALIDATION, shuffled
from kerastrain.records.spool import NO_GROUP, Spool
from kerastrain.records.writer import Converter
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.storage import Location
from kerastrain.tasks import Task

Fields = dict[str, Any]  # a stored file's JSON


def run_record(fields: Fields) -> Fields:
    """Upgrades `run.json`."""
    if fields["format_version"] >= 3:
        return fields
    settings, export = dict(fields["settings"]), fields.get("results", {}).get("export")
    data = fields["data"] | {"converter": settings.pop("conversion_version", 1), "basic_dicom": True}
    if pretrained := settings.get("pretrained"):
        settings["pretrained"] = re.sub("^hf[-_]hub:", "", pretrained)
    if (folder := fields.get("folder")) is None:
        # The first release picked checkpoints by accuracy, and fitted nothing after training.
        settings = {"best_metric": "accuracy", "calibrate": False, "familiarity": False} | settings
        if export and not settings.get("export_dir"):
            folder = Location.of(export).parents[1].address
    return fields | {"settings": settings, "data": data, "folder": folder}


def export_description(fields: Fields) -> Fields:
    """Upgrades an export's `provenance.json`."""
    if fields["format_version"] >= 3:
        return fields
    provenance = {key: value for key, value in fields["provenance"].items() if not key.endswith("_dir")}
    changed = {"provenance": provenance, "check": fields["check"] | {"trial": None}}
    return {"task": {}, "pixel_range": [0, 65535], "basic_dicom": True} | fields | changed


def export_forward(module: Any, signatures: Fields, task: Task) -> Callable[[Any], Any]:
    """Returns a loaded SavedModel's `forward`. One of the first release has only its signatures."""

    def through_inference(given: Any) -> Any:
        images = np.asarray(given)
        if signatures["inference_channels_first"]:
            images = images.transpose(0, 3, 1, 2)
        count, size = len(images), signatures["inference_batch_size"] or len(images)
        images = np.concatenate([images, np.zeros((-count % size, *images.shape[1:]), np.float32)])
        infer = module.signatures["inference"]
        pieces = [infer(image=piece)["output"] for piece in np.split(images, len(images) // size)]
        # A probability can underflow to zero, which has no logarithm.
        probabilities = np.maximum(np.concatenate(pieces)[:count], np.finfo(np.float32).tiny)
        return task.decision.outputs(np.log(probabilities))

    return getattr(module, "forward", through_inference)


def evaluation(fields: Fields) -> Fields:
    """Upgrades `eval.json`."""
    if fields["format_version"] >= 3:
        return fields
    return {"task": "single_label", "export": fields.get("model", {}).get("export_dir")} | fields


def decisions(stored: Checkpoint, fit_familiarity: Callable[[np.ndarray], Any]) -> Checkpoint:
    """Upgrades a file of `RUN/decisions/`. It kept the features of single images, which no export may hold.

    `fit_familiarity` makes a `Familiarity` of such features, or gives None if they are too few.
    """
    if "format_version" in stored.state:
        return stored
    state: Fields = stored.state | {"format_version": 3}
    arrays = {"digests": stored.arrays["digests"]}
    state["cross_fitted"] = {"target": rate} if (rate := state["cross_fitted"]) else {}
    if folded := state["cross_validation"]:
        metrics = {key: value for key, value in folded.items() if isinstance(value, float) and key != "score"}
        state["cross_validation"] = folded | {"metrics": metrics, "num_groups": None}
    if (features := stored.arrays.get("reference")) is None:
        return Checkpoint(arrays, state)
    if (fitted := fit_familiarity(features)) is None:
        sure = state["task"].get("operating_point") and not state["task"].get("positive_class")
        state["summary"] = state["summary"] | {"familiarity": None, "answers": ["accepted"] if sure else []}
        return Checkpoint(arrays, state)
    # The bar was set by images whose features are gone. They keep their ranks among the training images,
    # which were judged by their mean cosine with the five nearest others.
    before, ordinary = np.sort(np.sort(features @ features.T, 1)[:, -6:-1].mean(1)), stored.arrays["held_out"]
    ordinary = ordinary + np.interp(ordinary, before, np.sort(fitted.ordinary) - before)
    return Checkpoint(arrays | {"centres": fitted.centres, "ordinary": ordinary}, state)


# Earlier runs have no index, only the fingerprint of their shards. They find their data again through the
# rules below, so those must never change.


def _store_1(
    content: bytes | np.ndarray, max_side: int | None, pixel_range: Range, **options: bool
) -> Encoded:
    """Keeps a JPEG's faulty ending. With no changes noted, the record names no original."""
    return dataclasses.replace(store(content, max_side, pixel_range, mend=False, **options), changes=())


def _place_1(
    spool: Spool, targets: np.ndarray, task: Task, source: Source, config: ConversionConfig
) -> tuple[str, ...]:
    """Stores no groups, and holds out a quota of each class with its copies."""
    rows = spool.rows
    rows["group"] = NO_GROUP
    training = np.flatnonzero(rows["split"] == TRAIN)
    if VALIDATION in rows["split"] or not config.val_fraction or not len(training):
        return ()
    labels = targets[training]
    wanted = _quotas(labels, config.val_fraction)
    held = _fill_quotas(labels, _copies_in(spool)[training], wanted, config.split_seed)
    if held.sum() < wanted.sum() / 2:
        exact = groups.by_value(rows["checksum"])[training]
        held = max(held, _fill_quotas(labels, exact, wanted, config.split_seed), key=np.count_nonzero)
    rows["split"][training[held]] = VALIDATION
    return ("validation",) if held.any() else ()


def _quotas(labels: np.ndarray, fraction: float) -> np.ndarray:
    """Counts the images to hold out from each class, by largest remainders. Each class keeps one."""
    counts = np.bincount(labels)
    shares = counts * fraction
    wanted = np.minimum(np.floor(shares + 1e-9).astype(np.int64), np.maximum(counts - 1, 0))
    order = np.argsort(wanted - shares, kind="stable")
    order = order[(wanted < np.minimum(shares, counts - 1))[order]]
    wanted[order[: max(0, max(1, round(shares.sum())) - wanted.sum())]] += 1
    return wanted


def _fill_quotas(labels: np.ndarray, partition: np.ndarray, wanted: np.ndarray, seed: int) -> np.ndarray:
    """Marks up to `wanted[label]` images of each class. Images of one group are all marked or all not."""
    members = np.argsort(partition, kind="stable")
    bounds = np.append(np.unique(partition[members], return_index=True)[1], len(members))
    left, held = wanted.tolist(), np.zeros(len(labels), bool)
    for group in shuffled(len(bounds) - 1, seed, 0):
        indices = members[bounds[group] : bounds[group + 1]]
        classes = labels[indices].tolist()
        if all(classes.count(label) <= left[label] for label in set(classes)):
            held[indices] = True
            for label in classes:
                left[label] -= 1
    return held


def _place_2(
    spool: Spool, targets: np.ndarray, task: Task, source: Source, config: ConversionConfig
) -> tuple[str, ...]:
    """Keeps copies together, but not other shots of one object."""
    partition, _ = placing.alike(spool, targets, task, _copies_in(spool))
    return placing.hold_out(spool, partition, targets, task, source, config)


def _copies_in(spool: Spool) -> np.ndarray:
    """Both releases took pictures for copies by their thumbnails alone."""
    return duplicates.near_groups(groups.by_value(spool.rows["checksum"]), spool.thumbnails)


CONVERTERS = {
    1: Converter(_store_1, _place_1, basic_dicom=True),
    2: Converter(store, _place_2, basic_dicom=True),
}
