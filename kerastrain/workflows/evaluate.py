"""Scores a model on a split, and writes the results and the report."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kerastrain import storage
from kerastrain.config.data import ConversionConfig, is_named
from kerastrain.config.evaluation import EvalConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import results
from kerastrain.evaluation.achieved import achieved
from kerastrain.evaluation.examples import Examples, splits_of
from kerastrain.evaluation.matching import match_outputs
from kerastrain.inference.decisions import Decisions
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.heat_maps import Explainer
from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.training import augmented_samples
from kerastrain.records.dataset import DataSet, Record
from kerastrain.records.encoding import record_image
from kerastrain.records.manifest import SPLITS
from kerastrain.reports import page, pictures
from kerastrain.runs.folder import RunFolder
from kerastrain.tasks.results import Mistake, Outcomes, Scores
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.decide import cached_features
from kerastrain.workflows.lineage import trained_images
from kerastrain.workflows.load import open_predictor
from kerastrain.workflows.run_data import run_data, split_as_run

log = logging.getLogger(__name__)

_MISTAKES_SHOWN = 48
_SAMPLES_SHOWN = 24
_MOST_FEATURES_HELD = 50_000  # The cache gives all at once, so a larger set streams through the network.


def evaluate_own(
    folder: RunFolder,
    predictor: Predictor,
    data: DataSet,
    split: str,
    output: Path,
    embedder: Embedder | None = None,
) -> Scores:
    """Scores a model on its own run's data, and writes the three result files into `output`."""
    source = _run_source(folder) or str(data.folder)
    examples = Examples(data, split, source, np.arange(len(predictor.classes)), trained_on=True)
    return _evaluate(folder, predictor, examples, output, embedder=embedder)


def run(config: EvalConfig, model: Any = None) -> Scores:
    predictor = open_predictor(config.predictor, model)
    folder = _run_folder(config, predictor)
    examples = _examples(config, folder, predictor)
    identity = (examples.data.fingerprint, examples.split, predictor.provenance)
    if config.output is None:
        stem = re.sub(r"[^\w.-]+", "_", examples.name).lstrip(".")[:48] or "data"
        parent = folder.evaluations if folder else Path("evaluations")
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        places = (parent / f"{stem}-{examples.split}{ending}" for ending in endings)
        output = next(place for place in places if _is_free(place, *identity))
    elif _is_free(config.output, *identity):
        output = config.output
    else:
        raise InputError(f"--output: {config.output} holds other results. Name a new folder.")
    with storage.explain_write_errors(output):  # before the work, not after it
        output.mkdir(parents=True, exist_ok=True)
    storage.require_writable("output", output)
    few = examples.count <= _MOST_FEATURES_HELD
    embedder = cached_features(folder.read_record(), predictor) if folder and few else None
    return _evaluate(folder, predictor, examples, output, config.predictor.batch_size, embedder)


def _run_folder(config: EvalConfig, predictor: Predictor) -> RunFolder | None:
    """The run that was named; for an export, the run it came from if that is still there."""
    if config.predictor.run_dir is not None:
        return RunFolder(config.predictor.run_dir)
    assert predictor.source is not None
    return predictor.provenance.find_run(predictor.source)


def _examples(config: EvalConfig, folder: RunFolder | None, predictor: Predictor) -> Examples:
    if config.data is not None:
        source = _absolute(config.data)
        if folder is not None and source == _run_source(folder):
            # Split it as training did, or training images would be scored.
            conversion = ConversionConfig.pick(folder.read_record().settings | _changes(config.conversion))
            data = split_as_run(folder, config.data, conversion)
        else:
            conversion = _for_new_images(config, predictor)
            data = open_data(
                config.data, conversion, known=predictor.classes, basic_dicom=predictor.basic_dicom
            )
        trained_on = data.fingerprint == predictor.provenance.get("data_fingerprint")
    elif folder is not None:
        data, trained_on = _own_data(folder, config.conversion), True
        source = _run_source(folder) or str(data.folder)
    else:
        raise InputError("--data is required: the run that made this export is not at hand.")

    if data.manifest.num_deep and data.manifest.pixel_range != predictor.pixel_range:
        log.warning(
            "These 16-bit images were converted with --pixel_range=%d,%d, but the model is served with "
            "%d,%d.",
            *(*data.manifest.pixel_range, *predictor.pixel_range),
        )
    split = config.split
    if split == "auto":
        split = next(name for name in reversed(SPLITS) if name in data.manifest.splits)
        if split == "train" and not trained_on:
            split = "all"
        elif split == "validation" and not trained_on:
            log.info("Scoring the validation split; --split=all scores every image.")
    counts = np.sum([data.manifest.splits[name].class_counts for name in splits_of(data, split)], axis=0)
    skip = config.unknown_classes == "skip"
    labels = match_outputs(data.manifest.task, counts.tolist(), predictor.task, skip_unknown=skip)
    return Examples(data, split, source, labels, trained_on)


def _own_data(folder: RunFolder, conversion: ConversionConfig) -> DataSet:
    data, changes = run_data(folder), _changes(conversion)
    if others := sorted(changes.keys() - {"exclude", "relabel", "max_side"}):
        raise InputError(f"--{others[0]} cannot apply to the run's own shards. Drop it, or give --data.")
    return open_data(str(data.folder), conversion) if changes else data


def _for_new_images(config: EvalConfig, predictor: Predictor) -> ConversionConfig:
    """New images are read as the export reads them, and need no validation split unless one is asked for."""
    whole = {"val_fraction": 0} if config.split in ("auto", "all") else {}
    as_trained = {"pixel_range": predictor.pixel_range, "task": predictor.task.name}
    return ConversionConfig.pick(as_trained | whole | _changes(config.conversion))


def _changes(conversion: ConversionConfig) -> dict[str, Any]:
    defaults = ConversionConfig().values()
    return {name: value for name, value in conversion.values().items() if value != defaults[name]}


def _evaluate(
    folder: RunFolder | None,
    predictor: Predictor,
    examples: Examples,
    output: Path,
    batch_size: int | None = None,
    embedder: Embedder | None = None,
) -> Scores:
    if folder is not None:
        predictor.provenance.note_run(folder.path)
    outcomes, positions = examples.answer(predictor, batch_size or predictor.batch_size, embedder)
    own_source = folder is not None and examples.source == _run_source(folder)
    learnt = trained_images(folder) if folder else None
    seen = np.zeros(len(positions), bool)
    if learnt is not None:
        seen = examples.data.catalog(*examples.splits).among(learnt)[positions]
    unseen = predictor.task.score(outcomes.only(~seen), examples.split) if 0 < seen.mean() < 1 else None
    scores = dataclasses.replace(
        predictor.task.score(outcomes, examples.split),
        data={
            "name": examples.name,
            "source": examples.source,
            "fingerprint": examples.data.fingerprint,
            "splits": examples.splits,
            "trained_on": examples.trained_on,
            "changed_since_training": own_source and not examples.trained_on,
            "left_out": examples.count - len(outcomes),
            "unseen": unseen and {"score": unseen.score, "headline": unseen.headline},
        },
        seen_in_training=None if learnt is None else int(seen.sum()),
        model=dict(predictor.provenance),
        output=output,
        **_decisions(folder, predictor, examples, outcomes, positions, seen),
    )
    worst = outcomes.mistakes(predictor.classes, _MISTAKES_SHOWN)
    records = list(examples.records([int(positions[mistake.index]) for mistake in worst]))
    shown = zip(worst, records, _heat_maps(predictor, records, worst), strict=True)
    mistakes = [(mistake, pictures.of_record(record, heat_map=heat)) for mistake, record, heat in shown]
    title = folder.path.resolve().name if folder else "Exported model"
    training = _training(folder, examples.data) if folder else page.Training()
    results.write_seen(output, outcomes.filenames, seen)
    results.write_results(output, scores, outcomes, page.render(title, scores, mistakes, training))
    return scores


def _decisions(
    folder: RunFolder | None,
    predictor: Predictor,
    examples: Examples,
    outcomes: Outcomes,
    positions: np.ndarray,
    seen: np.ndarray,
) -> dict[str, Any]:
    """The scores' `decisions` and `cross_validation`."""
    if (summary := predictor.provenance.get("decisions")) is None:
        return {}
    catalog = examples.data.catalog(*examples.splits)
    stored = Decisions.read(folder, predictor) if folder else None
    if stored is not None and stored.summary["fitted_on"] == summary["fitted_on"]:
        fitted = catalog.among(stored.digests)
    else:  # An export alone knows its images only by their splits.
        used = {"train", *(summary["fitted_on"] or {}).get("splits", ())} if examples.trained_on else set()
        counts = [examples.data.manifest.splits[split].num_examples for split in examples.splits]
        fitted = np.repeat([split in used for split in examples.splits], counts)
    stored = (
        stored if stored and stored.config.values() == summary["settings"] else None
    )  # An older export has another target.
    groups, crossed = catalog.groups[positions], stored.cross_fitted if stored else None
    return {
        "decisions": achieved(predictor, outcomes, groups, seen, fitted[positions], crossed),
        "cross_validation": stored and stored.cross_validation,
    }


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


def _training(folder: RunFolder, data: DataSet) -> page.Training:
    record = folder.read_record()
    samples = []
    if data.fingerprint == record.data.fingerprint:
        config = record.config
        images, labels = augmented_samples(data, config.input_in_effect, _SAMPLES_SHOWN, config.seed)
        samples = [
            (pictures.of_pixels(image), record.task.describe(label))
            for image, label in zip(images, labels, strict=True)
        ]
    return page.Training(record, folder.read_metrics(), samples)


def _is_free(output: Path, fingerprint: str, split: str, provenance: Mapping[str, Any]) -> bool:
    """Whether writing there loses nothing: it holds no results, or these same ones."""
    names = (results.SCORES_NAME, results.PREDICTIONS_NAME, results.REPORT_NAME)
    if output.is_file() or storage.exists(RunFolder(output).record):
        return False
    if not any([storage.fetch(output / name) for name in names]):  # noqa: C419 (each is fetched)
        return True
    try:
        old = results.read_scores(output)
    except InputError:
        return False
    return (old.get("data", {}).get("fingerprint"), old.get("split")) == (fingerprint, split) and all(
        old.get("model", {}).get(key) == provenance.get(key) for key in ("weights_sha256", "export_dir")
    )


def _run_source(folder: RunFolder) -> str | None:
    source = folder.read_record().settings.get("data")
    return _absolute(source) if source else None


def _absolute(source: str) -> str:
    return source if is_named(source) else str(Path(source).expanduser().resolve())
