"""Scores a model on a split, and writes the results and the report."""

import dataclasses
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kerastrain import storage
from kerastrain.config.data import ConversionConfig, is_named
from kerastrain.config.evaluation import EvalConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import results
from kerastrain.evaluation.achieved import Accepted, Achieved, Unfamiliar
from kerastrain.evaluation.examples import Examples, splits_of
from kerastrain.evaluation.expected import Expected, best_founded
from kerastrain.evaluation.masks import Masks
from kerastrain.evaluation.matching import match_outputs
from kerastrain.evaluation.results import Evaluation, ScoredData
from kerastrain.inference.decisions import Decisions
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.heat_maps import Explainer
from kerastrain.inference.predictor import Predictor
from kerastrain.models.network import Network
from kerastrain.pipeline.training import augmented_samples
from kerastrain.records.dataset import DataSet, Record
from kerastrain.records.encoding import record_image
from kerastrain.records.manifest import SPLITS
from kerastrain.report import Mistake, Report
from kerastrain.reports import page, pictures
from kerastrain.reports.expected import completed
from kerastrain.runs.folder import RunFolder
from kerastrain.tasks.results import Outcomes
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.decide import cached_features
from kerastrain.workflows.lineage import seen_by
from kerastrain.workflows.load import open_predictor
from kerastrain.workflows.run_data import run_data, split_as_run

log = logging.getLogger(__name__)

_SAMPLES_SHOWN = 24


def evaluate_own(
    folder: RunFolder,
    predictor: Predictor,
    data: DataSet,
    split: str,
    output: Path,
    embedder: Embedder | None = None,
) -> Evaluation:
    """Scores a model on its own run's data, and writes the three result files into `output`."""
    examples = Examples(data, split, _run_source(folder), np.arange(len(predictor.classes)), trained_on=True)
    return _evaluate(folder, predictor, examples, output, embedder=embedder)


def run(config: EvalConfig, model: Any = None) -> Evaluation:
    predictor = open_predictor(config.predictor, model)
    named, place = config.predictor.run_dir, predictor.source or Path()
    folder = RunFolder(named) if named else predictor.provenance.find_run(place)
    examples = _examples(config, folder, predictor)
    if config.output is None:
        stem = re.sub(r"[^\w.-]+", "_", examples.name).lstrip(".")[:48] or "data"
        parent = folder.evaluations if folder else Path("evaluations")
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        places = (parent / f"{stem}-{examples.split}{ending}" for ending in endings)
        output = next(place for place in places if _is_free(place, examples, predictor))
    elif _is_free(config.output, examples, predictor):
        output = config.output
    else:
        raise InputError(f"--output: {config.output} holds other results. Name a new folder.")
    with storage.explain_write_errors(output):  # before the work, not after it
        output.mkdir(parents=True, exist_ok=True)
    storage.require_writable("output", output)
    embedder = cached_features(folder.read_record(), predictor) if folder else None
    return _evaluate(folder, predictor, examples, output, config.predictor.batch_size, embedder)


def _examples(config: EvalConfig, folder: RunFolder | None, predictor: Predictor) -> Examples:
    if config.data is not None:
        source = _absolute(config.data)
        if folder is not None and source == _run_source(folder):
            # Split it as training did, or training images would be scored.
            conversion = ConversionConfig.pick(folder.read_record().settings | config.conversion.changes())
            data = split_as_run(folder, config.data, conversion)
        else:
            conversion = _for_new_images(config, predictor)
            data = open_data(
                config.data, conversion, known=predictor.classes, basic_dicom=predictor.basic_dicom
            )
        trained_on = data.fingerprint == predictor.provenance.data_fingerprint
    elif folder is not None:
        data, source, trained_on = _own_data(folder, config.conversion), _run_source(folder), True
    else:
        raise InputError(
            "--data is required: the run that made this export is not at hand. Or name it as --run_dir."
        )

    if data.manifest.num_deep and data.manifest.pixel_range != predictor.pixel_range:
        own, served = ("{},{}".format(*x.pixel_range) for x in (data.manifest, predictor))
        raise InputError(
            f"--data: its 16-bit images were converted with --pixel_range={own}, but the model is served "
            f"with {served}, so the score would not hold. Give the image files, with --pixel_range={served}."
        )
    split = config.split
    if split == "auto":
        split = next(name for name in reversed(SPLITS) if name in data.manifest.splits)
        if split == "train" and not trained_on:
            split = "all"
        elif split == "validation" and not trained_on:
            log.info("Scoring the validation split; --split=all scores every image.")
    counts = np.sum([data.manifest.splits[name].class_counts for name in splits_of(data, split)], axis=0)
    targets, skip = data.manifest.task.targets, config.unknown_classes == "skip"
    labels = match_outputs(targets, counts.tolist(), predictor.task.targets, skip_unknown=skip)
    return Examples(data, split, source, labels, trained_on)


def _own_data(folder: RunFolder, conversion: ConversionConfig) -> DataSet:
    data, changes = run_data(folder), conversion.changes()
    if others := sorted(changes.keys() - {"exclude", "relabel", "max_side"}):
        raise InputError(f"--{others[0]} cannot apply to the run's own shards. Drop it, or give --data.")
    return open_data(str(data.folder), conversion) if changes else data


def _for_new_images(config: EvalConfig, predictor: Predictor) -> ConversionConfig:
    """New images are read as the export reads them, and need no validation split unless one is asked for."""
    whole = {"val_fraction": 0} if config.split in ("auto", "all") else {}
    as_trained = {"pixel_range": predictor.pixel_range, "task": predictor.task.name}
    return ConversionConfig.pick(as_trained | whole | config.conversion.changes())


def _evaluate(
    folder: RunFolder | None,
    predictor: Predictor,
    examples: Examples,
    output: Path,
    batch_size: int | None = None,
    embedder: Embedder | None = None,
) -> Evaluation:
    outcomes, positions = examples.answer(predictor, batch_size, embedder)
    outcomes = outcomes.with_masks(Masks(examples.source, predictor.preprocessing).read)
    marked, scores = _seen(folder, predictor, examples), outcomes.scores(examples.split)
    seen = np.zeros(len(outcomes), bool) if marked is None else marked[positions]
    # The report is about the images that are new to the model, if there are any.
    kept = seen if seen.all() else ~seen
    shown = dataclasses.replace(outcomes, filenames=page.without_place(outcomes.filenames)).only(kept)
    shown_scores = scores if kept.all() else shown.scores(examples.split)
    fitted, stored = _decisions(folder, predictor, examples)
    folded = stored.cross_validation if stored else None
    unseen = None if seen.all() else Expected.of(shown, shown_scores)
    expected = best_founded(unseen, folded if examples.trained_on else None)
    # A verdict rests on the same images as the score to quote, except that any test image comes first.
    by_folds = examples.split != "test" and expected is not unseen
    decisions = _achieved(predictor, outcomes, ~(seen | fitted[positions]), stored, by_folds=by_folds)
    left_out, fingerprint = examples.count - len(outcomes), examples.data.fingerprint
    evaluation = Evaluation(
        scores=scores,
        classes=predictor.task.classes,
        expected=expected,
        data=ScoredData(examples.name, fingerprint, tuple(examples.splits), examples.trained_on, left_out),
        model=predictor.provenance,
        export=_export_key(predictor),
        seen_in_training=None if marked is None else int(seen.sum()),
        cross_validation=folded,
        decisions=decisions,
        output=output,
    )
    own = predictor.task.report(shown, shown_scores, decisions.rates if decisions else {})
    report = completed(own, shown_scores, evaluation)
    evaluation = dataclasses.replace(evaluation, report=report)
    results.write_seen(output, outcomes.filenames, seen)
    results.write_results(evaluation, outcomes, _page(folder, predictor, examples, positions[kept], report))
    if folder is not None:
        predictor.provenance.note_run(folder.path)
    return evaluation


def _seen(folder: RunFolder | None, predictor: Predictor, examples: Examples) -> np.ndarray | None:
    """Marks the records that are not new to the model, or gives None if that cannot be told."""
    seen = seen_by(folder, examples.data, examples.splits) if folder else None
    if seen is not None or not examples.trained_on:
        return seen
    # An export alone knows its images only by their splits.
    origin = predictor.provenance.decisions.fitted_on if predictor.provenance.decisions else None
    learnt = origin.splits if origin and origin.method == "out of fold" else ("train",)
    return np.isin(examples.catalog.groups, examples.catalog.groups[examples.in_splits(learnt)])


def _decisions(
    folder: RunFolder | None, predictor: Predictor, examples: Examples
) -> tuple[np.ndarray, Decisions | None]:
    """Marks the records that the decisions were fitted to, and gives the run's if they are the predictor's.

    An older export may have another target than its run.
    """
    own, stored = predictor.provenance.decisions, Decisions.read(folder, predictor) if folder else None
    if own is None or stored is None:
        origin = own.fitted_on if own and examples.trained_on else None
        return examples.in_splits(origin.splits if origin else ()), None
    same = (own.config, own.fitted_on) == (stored.summary.config, stored.summary.fitted_on)
    return examples.catalog.among(stored.digests), stored if same else None


def _achieved(
    predictor: Predictor, outcomes: Outcomes, fresh: np.ndarray, stored: Decisions | None, *, by_folds: bool
) -> Achieved | None:
    """Counts the `fresh` images, which set neither weights nor thresholds, or else the held-out ones."""
    if predictor.provenance.decisions is None:
        return None
    crossed = stored.cross_fitted if stored and (by_folds or not fresh.any()) else {}
    rates, unfamiliar = crossed or (outcomes.only(fresh).rates() if fresh.any() else {}), None
    if (bar := predictor.provenance.familiarity_bar) and outcomes.familiarity is not None:
        refused = bar.refuses(outcomes.familiarity, outcomes.accepted)
        unfamiliar = Unfamiliar.of(bar, outcomes.evidence(refused))
    return Achieved(predictor.task.to_json(), rates, bool(crossed), Accepted.among(outcomes), unfamiliar)


def _page(
    folder: RunFolder | None, predictor: Predictor, examples: Examples, positions: np.ndarray, report: Report
) -> str:
    mistakes = report.mistakes
    records = list(examples.records([int(positions[mistake.index]) for mistake in mistakes]))
    shown = zip(mistakes, records, _heat_maps(predictor, records, mistakes), strict=True)
    pictured = {mistake: pictures.of_record(record, heat_map=heat) for mistake, record, heat in shown}
    if folder is None:
        return page.render("Exported model", report, pictured, page.Training())
    training = _training(folder, examples.data, predictor.provenance.step)
    return page.render(folder.path.resolve().name, report, pictured, training)


def _heat_maps(
    predictor: Predictor, records: Sequence[Record], mistakes: Sequence[Mistake]
) -> Sequence[Image.Image | None]:
    """A heat map for each mistake, or None for each if the model is an export or has no gradients."""
    images = (np.atleast_3d(np.asarray(record_image(record))) for record in records)
    try:
        return list(Explainer(predictor).pictures(images, pictures.SIDE, [x.output for x in mistakes]))
    except InputError as error:
        log.debug("The report has no heat maps. %s", error)
        return [None] * len(records)


def _training(folder: RunFolder, data: DataSet, step: int | None) -> page.Training:
    record = folder.read_record()
    samples = []
    if data.fingerprint == record.data.fingerprint:
        config = record.config
        images, labels = augmented_samples(data, config.input_in_effect, _SAMPLES_SHOWN, config.seed)
        samples = [
            (pictures.of_pixels(image), record.task.targets.describe(label))
            for image, label in zip(images, labels, strict=True)
        ]
    return page.Training(record, folder.read_metrics(), samples, step)


def _is_free(output: Path, examples: Examples, predictor: Predictor) -> bool:
    """Whether writing there loses nothing: it holds no results, or these same ones."""
    names = (results.SCORES_NAME, results.PREDICTIONS_NAME, results.REPORT_NAME)
    if output.is_file() or storage.exists(RunFolder(output).record):
        return False
    if not any([storage.fetch(output / name) for name in names]):  # noqa: C419 (each is fetched)
        return True
    try:
        old = results.read_evaluation(output)
    except InputError:
        return False
    same_images = (old.data.fingerprint, old.split) == (examples.data.fingerprint, examples.split)
    same_weights = old.model.weights_sha256 == predictor.provenance.weights_sha256
    return same_images and same_weights and old.export == _export_key(predictor)


def _export_key(predictor: Predictor) -> str | None:
    """Stands for an export's place without giving it away. It is None for a run's own weights."""
    if isinstance(predictor.model, Network) or predictor.source is None:
        return None
    return hashlib.sha256(os.fsencode(_absolute(str(predictor.source)))).hexdigest()[:16]


def _run_source(folder: RunFolder) -> str:
    return _absolute(folder.read_record().config.data)


def _absolute(source: str) -> str:
    return source if is_named(source) else storage.Location.of(source).resolve().address
