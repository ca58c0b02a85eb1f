"""Looks for wrong labels, outliers and copies, and writes a table and a page on which to mend them."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerastrain import storage
from kerastrain.config.audit import AuditConfig
from kerastrain.config.model import DEFAULT_WEIGHTS
from kerastrain.errors import InputError
from kerastrain.evaluation.audit import AuditRow, examine
from kerastrain.models.hub import WeightsUnavailable
from kerastrain.records.dataset import DataSet
from kerastrain.reports import audit_page
from kerastrain.runs.folder import RunFolder
from kerastrain.selection.candidates import Backbone
from kerastrain.selection.features import estimate, first_embedder
from kerastrain.sources.corrections import read_corrections
from kerastrain.storage import Location
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.lineage import trained_images
from kerastrain.workflows.review import Review, command

log = logging.getLogger(__name__)

TABLE_NAME, PAGE_NAME = "audit.csv", "audit.html"


@dataclass(frozen=True)
class Audit:
    rows: list[AuditRow]  # those of audit.csv: every image, the most doubted first
    notes: list[str]  # what was found, and how far to trust it
    table: Path
    page: Path
    next_command: str


def run(config: AuditConfig, given: Collection[str]) -> Audit:
    review = Review("audit", config.output / TABLE_NAME, config.output / PAGE_NAME)
    storage.require_writable("output", config.output)
    review.require_own()
    data = open_data(config.data, config.conversion, given)
    try:
        embedder = first_embedder(data, config.pretrained, config.model, config.image_size)
    except WeightsUnavailable as error:
        raise InputError(f"{error.reason} Or name a run of your own as --pretrained=RUN.") from error
    log.info(
        "Describing %s images with %s. Uncached, that costs %s.",
        *(f"{data.manifest.num_examples:,}", embedder.architecture.pretrained),
        estimate(embedder.flops * data.manifest.num_examples),
    )
    earlier = read_corrections(config.conversion.relabel) if config.conversion.relabel else []
    found = examine(data, embedder.of_data(data, *data.manifest.splits), config.seed, earlier)
    flags = {"data": config.data, **config.conversion.changes()}
    flags |= {"relabel": "relabel.csv", "run_dir": "runs/mended"}
    rows = [found.row(index) for index in found.order]
    notes = audit_page.summary(found, _count_remembered(config.pretrained, data))
    title, shareable = Location.of(config.data).resolve().name, command("train", flags, shareable=True)
    review.write(
        AuditRow.__annotations__,
        (vars(row).values() for row in rows),
        lambda checksum: audit_page.render(found, audit_page.About(title, shareable, checksum, notes)),
    )
    return Audit(rows, notes, review.table, review.page, command("train", flags))


def note_suspects(folder: RunFolder, data: DataSet) -> None:
    """Says which labels a run's out-of-fold predictions doubt, if it has any."""
    held = folder.read_held_out()
    if held is None or not len(held.rows):
        return
    record, catalog = folder.read_record(), data.catalog(*held.splits)
    task, config, targets = record.task, record.config, catalog.labels[held.rows]
    doubts = task.objective.doubts(held.logits, targets, catalog.groups[held.rows])
    if not doubts.suspect.any():
        return
    worst = int(np.where(doubts.suspect, doubts.doubt, -np.inf).argmax())
    flags = {"data": config.data, **config.conversion.changes()}
    if config.choice.fit_head and config.model.pretrained not in (None, DEFAULT_WEIGHTS):
        flags |= {"pretrained": config.model.pretrained, "model": config.model.model}
    log.info(
        "%s of %s training labels look wrong, such as that of %s: %r, where the other images suggest %r. "
        "To see and mend them: %s",
        *(f"{doubts.suspect.sum():,}", f"{len(targets):,}", catalog.filenames[held.rows[worst]]),
        *(task.targets.describe(targets[worst]), task.targets.describe(doubts.suggested[worst])),
        command("audit", flags),
    )


def _count_remembered(pretrained: str | None, data: DataSet) -> int:
    """How many of the images have shaped the features of the run that --pretrained names."""
    folder = Backbone(pretrained).run
    if folder is None or folder.read_record().config.model.freeze == "backbone":
        return 0
    learnt = trained_images(folder)
    return 0 if learnt is None else int(data.catalog(*data.manifest.splits).among(learnt).sum())
