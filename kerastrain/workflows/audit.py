"""Looks for wrong labels, outliers and copies, and writes a table and a page on which to mend them."""

import logging
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import storage
from kerastrain.config.audit import AuditConfig
from kerastrain.config.data import ConversionConfig
from kerastrain.config.flagfile import as_text
from kerastrain.config.model import DEFAULT_WEIGHTS
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError
from kerastrain.evaluation.audit import Row, examine
from kerastrain.models.precision import on_cpu
from kerastrain.models.pretrained import WeightsUnavailable
from kerastrain.records.dataset import DataSet, file_sha256
from kerastrain.reports import audit_page
from kerastrain.runs.folder import RunFolder
from kerastrain.sources.corrections import read_corrections
from kerastrain.spreadsheet import csv_rows
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.lineage import trained_images
from kerastrain.workflows.train import defaults
from kerastrain.workflows.train.cost import estimate
from kerastrain.workflows.train.frozen import embedder_for
from kerastrain.workflows.train.plan import Plan
from kerastrain.workflows.train.search import enlarged

log = logging.getLogger(__name__)

TABLE_NAME, PAGE_NAME = "audit.csv", "audit.html"


@dataclass(frozen=True)
class Audit:
    rows: list[Row]  # those of audit.csv: every image, the most doubted first
    notes: list[str]  # what was found, and how far to trust it
    table: Path
    page: Path
    next_command: str


def run(config: AuditConfig, given: Collection[str]) -> Audit:
    table, page = config.output / TABLE_NAME, config.output / PAGE_NAME
    storage.require_writable("output", config.output)
    _require_own(table, page)
    data = open_data(config.data, config.conversion, given)
    plan = _plan(config, data)
    embedder = embedder_for(plan)
    log.info(
        "Describing %s images with %s. Uncached, that costs %s.",
        *(f"{data.manifest.num_examples:,}", plan.config.model.pretrained),
        estimate(embedder.flops * data.manifest.num_examples),
    )
    found = examine(data, plan.task, embedder.of_data(data, *data.manifest.splits), config.seed)
    earlier = read_corrections(config.conversion.relabel) if config.conversion.relabel else []
    command = _command("train", config.data, config.conversion, relabel="relabel.csv", run_dir="runs/mended")
    rows = [found.row(index) for index in found.order]
    notes = found.notes() + _memory_note(plan)
    _require_own(table, page)
    with storage.publishing(table) as partial:
        with csv_rows(partial, Row.__annotations__) as write:
            for row in rows:
                write(vars(row).values())
        about = audit_page.About(Path(config.data).resolve().name, command, file_sha256(partial), notes)
        text = audit_page.render(found, earlier, about)
        table.unlink(missing_ok=True)  # An older table must never stand beside this page.
        storage.write_text(page, text)
    return Audit(rows, notes, table, page, command)


def mention_suspects(plan: Plan) -> None:
    """Says which labels a run's out-of-fold predictions doubt, if it has any."""
    held = plan.folder.read_held_out()
    if held is None or not len(held.rows):
        return
    catalog, task, config = plan.data.catalog(*held.splits), plan.task, plan.config
    targets = catalog.labels[held.rows]
    doubts = task.doubts(held.logits, targets)
    if not doubts.suspect.any():
        return
    worst = int(np.where(doubts.suspect, doubts.doubt, -np.inf).argmax())
    flags: dict[str, Any] = {}
    if not storage.is_remote(plan.folder.path):  # An audit is written to a local folder.
        flags["output"] = plan.folder.path / "audit"
    if config.choice.fit_head and config.model.pretrained not in (None, DEFAULT_WEIGHTS):
        flags |= {"pretrained": config.model.pretrained, "model": config.model.model}
    log.info(
        "%s of %s training labels look wrong, such as that of %s: %r, where the other images suggest %r. "
        "To see and mend them: %s",
        *(f"{doubts.suspect.sum():,}", f"{len(targets):,}", catalog.filenames[held.rows[worst]]),
        *(task.describe(targets[worst]), task.describe(doubts.suggested[worst])),
        _command("audit", config.data, config.conversion, **flags),
    )


def _plan(config: AuditConfig, data: DataSet) -> Plan:
    """A frozen backbone as `train` first tries it, so that the two share their features."""
    given: dict[str, Any] = {
        "pretrained": config.pretrained or DEFAULT_WEIGHTS,
        "freeze": "backbone",
    }
    if config.model:
        given["model"] = config.model
    if config.image_size:
        given["image_size"] = config.image_size
    elif defaults.is_small(data) and not config.pretrained:
        given["image_size"] = enlarged(data)
    try:
        values = defaults.choose(given, data, gpu=not on_cpu(), replicas=1).values
    except WeightsUnavailable as error:
        advice = "train from scratch with --pretrained=none", "name a run of your own as --pretrained=RUN"
        raise WeightsUnavailable(str(error).replace(*advice)) from error
    return Plan(TrainConfig.of(values | {"data": config.data, "run_dir": config.output}), data, {}, {})


def _memory_note(plan: Plan) -> list[str]:
    source = str(plan.config.model.pretrained)
    if not defaults.is_run(source):
        return []
    folder = RunFolder(Path(source).expanduser())
    learnt, catalog = trained_images(folder), plan.data.catalog(*plan.data.manifest.splits)
    if learnt is None or folder.read_record().config.model.freeze == "backbone":
        return []
    count = int(catalog.among(learnt).sum())
    note = f"--pretrained was trained on {count:,} of these images, so it may have learnt their wrong labels."
    return [note] if count else []


def _command(name: str, data: str, conversion: ConversionConfig, **more: Any) -> str:
    plain = ConversionConfig().values()
    changed = {flag: value for flag, value in conversion.values().items() if value != plain[flag]}
    flags = {"data": data, **changed, **more}
    return f"kerastrain {name} " + shlex.join(f"--{flag}={as_text(value)}" for flag, value in flags.items())


def _require_own(table: Path, page: Path) -> None:
    """Refuses to overwrite files that `audit` did not write, or a table that was edited since."""
    # The page holds the table's checksum.
    checksum = audit_page.checksum_in(page) if page.is_file() else None
    if page.exists() and checksum is None:
        raise InputError(f"--output: {page} exists and is not from `audit`. Give another folder.")
    if table.exists() and not (table.is_file() and file_sha256(table) == checksum):
        raise InputError(f"--output: {table} was edited, or is not from `audit`. Give another folder.")
