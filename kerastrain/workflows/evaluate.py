"""Scores a model on a split, and writes the results and the report."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import atomic
from kerastrain.config.data import NAMED_SOURCES, ConversionConfig
from kerastrain.config.evaluation import EvalConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import pictures, report, results
from kerastrain.evaluation.classes import UNKNOWN, match_classes
from kerastrain.evaluation.classifier import Classifier
from kerastrain.evaluation.outcomes import Outcomes, collect
from kerastrain.evaluation.scores import Scores, score
from kerastrain.models.trained import TrainedModel
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.pipeline.training import augmented_samples
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet
from kerastrain.records.manifest import MANIFEST_NAME, SPLITS
from kerastrain.run_folder import RunFolder
from kerastrain.workflows.classifier import load_classifier
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.runs import run_data, run_input

log = logging.getLogger(__name__)

_MISTAKES_SHOWN = 48
_SAMPLES_SHOWN = 24


@dataclass(frozen=True)
class _Examples:
    data: DataSet
    split: str  # one of the data's, or "all"
    source: str  # what the user calls the data
    labels: np.ndarray  # the model's number for each of the data's classes

    @property
    def splits(self) -> list[str]:
        return _splits(self.data, self.split)

    @property
    def count(self) -> int:
        return sum(self.data.manifest.splits[split].num_examples for split in self.splits)

    @property
    def name(self) -> str:
        return Path(self.source).name


def evaluate_trained(
    folder: RunFolder, trained: TrainedModel, data: DataSet, split: str, output: Path
) -> Scores:
    """Scores a model on its own run's data, and writes the three result files into `output`."""
    data.require_split(split)
    examples = _Examples(
        data, split, _run_source(folder) or str(data.folder), np.arange(len(trained.classes))
    )
    return _evaluate(folder, Classifier.of(trained), examples, output)


def run(config: EvalConfig) -> Scores:
    classifier = load_classifier(config.classifier)
    folder = _run_folder(config, classifier.provenance)
    examples = _examples(config, folder, classifier)
    identity = (examples.data.fingerprint, examples.split, classifier.provenance)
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
    with atomic.explain_write_errors(output):  # before the work, not after it
        output.mkdir(parents=True, exist_ok=True)
    return _evaluate(folder, classifier, examples, output, config.classifier.batch_size)


def _run_folder(config: EvalConfig, provenance: Mapping[str, Any]) -> RunFolder | None:
    """The run that was named; for an export, the run it came from if that is still there."""
    if config.classifier.run_dir is not None:
        return RunFolder(config.classifier.run_dir)
    assert config.classifier.export_dir is not None
    # The export may have been moved with its run, so look around it first.
    around = config.classifier.export_dir.resolve().parents[:2]
    for path in (*around, *filter(None, [provenance.get("run_dir")])):
        folder = RunFolder(Path(path))
        if folder.holds_run() and _run_fingerprint(folder) == provenance.get("data_fingerprint"):
            return folder
    return None


def _examples(config: EvalConfig, folder: RunFolder | None, classifier: Classifier) -> _Examples:
    split, conversion = config.split, config.conversion
    if config.data is None:
        if folder is None:
            raise InputError("--data is required: the run that made this export is not at hand.")
        if conversion != ConversionConfig():
            raise InputError("Conversion flags apply to --data, not to the run's own shards. Add --data.")
        data = run_data(folder)
        source, whole = _run_source(folder) or str(data.folder), False
    else:
        source = _absolute(config.data)
        own = folder is not None and source == _run_source(folder)
        if folder is not None and own:
            # Split as training split it, or its training images would be scored.
            defaults = ConversionConfig().values()
            changes = {name: value for name, value in conversion.values().items() if value != defaults[name]}
            conversion = ConversionConfig.pick(folder.read_record()["settings"] | changes)
        # New images need no validation split cut from them.
        whole = (
            not own and split in ("auto", "all") and conversion.val_fraction == ConversionConfig.val_fraction
        )
        data = open_data(
            config.data, dataclasses.replace(conversion, val_fraction=0) if whole else conversion
        )

    if split == "auto":
        split = next(name for name in reversed(SPLITS) if name in data.manifest.splits)
        if split == "train" and whole:
            split = "all"
        elif whole and split == "validation" and (Path(source) / MANIFEST_NAME).is_file():
            log.info("Scoring the validation split of these shards; --split=all scores every image.")
    elif split != "all":
        data.require_split(split)
    counts = np.sum([data.manifest.splits[name].class_counts for name in _splits(data, split)], axis=0)
    labels = match_classes(
        data.manifest.classes,
        counts.tolist(),
        classifier.classes,
        skip_unknown=config.unknown_classes == "skip",
    )
    return _Examples(data, split, source, labels)


def _evaluate(
    folder: RunFolder | None,
    classifier: Classifier,
    examples: _Examples,
    output: Path,
    batch_size: int | None = None,
) -> Scores:
    outcomes = collect(_answers(classifier, examples, batch_size or classifier.batch_size))
    fingerprint = examples.data.fingerprint
    trained_on = fingerprint == classifier.provenance.get("data_fingerprint")
    scores = dataclasses.replace(
        score(outcomes, classifier.classes, examples.split),
        data={
            "name": examples.name,
            "source": examples.source,
            "fingerprint": fingerprint,
            "splits": examples.splits,
            "trained_on": trained_on,
            "changed_since_training": not trained_on and examples.source == (folder and _run_source(folder)),
            "left_out": examples.count - len(outcomes),
        },
        model=classifier.provenance,
        output=output,
    )
    title = folder.path.resolve().name if folder else classifier.provenance.get("model_name", "Export")
    training = _training(folder, examples.data) if folder else report.Training()
    page = report.render(title, scores, _mistakes(outcomes, examples, classifier.classes), training)
    results.write_results(output, scores, outcomes, page)
    return scores


def _answers(
    classifier: Classifier, examples: _Examples, batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray, list[str]]]:
    with progress("Evaluating", examples.count) as advance, naming_damage(examples.data):
        for split in examples.splits:
            batches = evaluation_batches(examples.data, split, classifier.preprocessing, batch_size)
            for images, own_labels, filenames in batches:
                labels = examples.labels[own_labels.numpy()]
                known = labels != UNKNOWN
                names = [name.decode("utf-8", "surrogateescape") for name in filenames.numpy()[known]]
                if names:
                    yield classifier.log_probabilities(images)[known], labels[known], names
                advance(len(labels))


def _mistakes(outcomes: Outcomes, examples: _Examples, classes: tuple[str, ...]) -> list[report.Mistake]:
    wanted = outcomes.confident_mistakes(_MISTAKES_SHOWN).tolist()
    if not wanted:
        return []
    # By position, since file names need not be unique.
    records = (record for split in examples.splits for record in examples.data.iter_records(split))
    scored = (record for record in records if examples.labels[record.label] != UNKNOWN)
    found = {
        position: pictures.of_record(record)
        for position, record in zip(range(max(wanted) + 1), scored, strict=False)
        if position in wanted
    }
    return [
        report.Mistake(
            outcomes.filenames[position],
            classes[outcomes.labels[position]],
            classes[outcomes.predicted[position]],
            float(outcomes.confidence[position]),
            found[position],
        )
        for position in wanted
    ]


def _training(folder: RunFolder, data: DataSet) -> report.Training:
    record = folder.read_record()
    samples = []
    if data.fingerprint == _run_fingerprint(folder):
        seed = record["settings"].get("seed", 0)
        images, labels = augmented_samples(data, run_input(folder), _SAMPLES_SHOWN, seed)
        samples = [
            (pictures.of_pixels(image), data.manifest.classes[label])
            for image, label in zip(images, labels, strict=True)
        ]
    return report.Training(record, folder.read_metrics(), samples)


def _is_free(output: Path, fingerprint: str, split: str, provenance: Mapping[str, Any]) -> bool:
    """Whether writing there loses nothing: it holds no results, or these same ones."""
    names = (results.SCORES_NAME, results.PREDICTIONS_NAME, results.REPORT_NAME)
    if output.is_file() or RunFolder(output).holds_run():
        return False
    if not any((output / name).exists() for name in names):
        return True
    try:
        old = results.read_scores(output)
    except InputError:
        return False
    return (old.get("data", {}).get("fingerprint"), old.get("split")) == (fingerprint, split) and all(
        old.get("model", {}).get(key) == provenance.get(key) for key in ("weights_sha256", "export_dir")
    )


def _splits(data: DataSet, split: str) -> list[str]:
    return [name for name in SPLITS if name in data.manifest.splits] if split == "all" else [split]


def _run_source(folder: RunFolder) -> str | None:
    source = folder.read_record().get("settings", {}).get("data")
    return _absolute(source) if source else None


def _run_fingerprint(folder: RunFolder) -> str | None:
    return folder.read_record().get("data", {}).get("fingerprint")


def _absolute(source: str) -> str:
    return source if source in NAMED_SOURCES else str(Path(source).expanduser().resolve())
