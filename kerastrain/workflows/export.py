"""Exports a checkpoint as a new version in each format. All are checked before any is published."""

import dataclasses
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from kerastrain import storage
from kerastrain.config.model import MODELS
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import FILE_FORMATS, SAVED_MODEL, ExportConfig, ServingConfig
from kerastrain.config.training import ChoiceConfig
from kerastrain.errors import InputError, KerastrainError
from kerastrain.inference.predictor import Predictor
from kerastrain.inference.provenance import Provenance
from kerastrain.models.folding import fold_batch_norm
from kerastrain.models.network import Network
from kerastrain.runs.folder import RunFolder
from kerastrain.serving import launch, server_config, versions
from kerastrain.serving.changes import replacing
from kerastrain.serving.description import EXAMPLE, EXTRAS, Check, Description
from kerastrain.serving.formats.model_file import ModelFile, file_type
from kerastrain.serving.formats.saved_model import write_saved_model
from kerastrain.serving.paths import plain_path, tensorflow_can_open
from kerastrain.serving.probes import Probes, make_probes
from kerastrain.serving.quantization import Quantizer
from kerastrain.serving.reference import AnswersDiffer
from kerastrain.serving.verify import verify
from kerastrain.serving.verify_file import explaining_failure, verify_file
from kerastrain.serving.warmup import write_warmup
from kerastrain.tasks import Task
from kerastrain.workflows.decide import cached_features
from kerastrain.workflows.load import open_run
from kerastrain.workflows.run_data import run_data

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_NO_BUDGET = ChoiceConfig()


@dataclass(frozen=True)
class ExportedFile:
    path: Path
    check: Check


@dataclass(frozen=True)
class Export:
    path: Path  # the version's folder, absolute: the SavedModel's, or without one the first file's
    name: str
    version: int
    provenance: Provenance
    check: Check  # of the model in `path`
    reused: bool = False  # it already held these weights and settings
    files: dict[str, ExportedFile] = field(default_factory=dict)  # the other formats, by name

    @property
    def has_saved_model(self) -> bool:
        return all(file.path.parent != self.path for file in self.files.values())

    @property
    def docker_command(self) -> str:
        return launch.docker_command(self._served.parent, self.name, frozen_weights=self._frozen_weights)

    @property
    def server_command(self) -> str:
        return launch.server_command(self._served.parent, self.name, frozen_weights=self._frozen_weights)

    @property
    def curl_command(self) -> str:
        return launch.curl_command(self.name, self._served / EXAMPLE)

    @property
    def _served(self) -> Path:
        if not self.has_saved_model:
            raise InputError(f"TensorFlow Serving needs a SavedModel. Add {SAVED_MODEL} to --export_format.")
        return self.path

    @property
    def _frozen_weights(self) -> bool:
        """Whether every kernel is constant. A user's own network might compute one from its input."""
        return self.provenance.model in MODELS


def run(config: ExportConfig, model: Any = None) -> Export:
    folder, serving = RunFolder(config.run_dir), config.serving
    versions.require_usable(serving.export_dir or folder.export)
    predictor = open_run(folder, serving.checkpoint, model)
    quantizer, budget = quantizer_for(folder, predictor, serving), folder.read_record().config.choice
    return publish(predictor, serving, folder.export, quantizer=quantizer, budget=budget)


def publish(
    predictor: Predictor,
    config: ServingConfig,
    default_dir: Path,
    *,
    reuse: bool = False,
    quantizer: Quantizer | None = None,
    budget: ChoiceConfig = _NO_BUDGET,
) -> Export:
    """Adds a version. With `reuse`, the newest (or the one asked for) stands if it is this very model.

    With a `quantizer`, the model files are quantised. They are held to the run's `budget`.
    """
    require_exportable(predictor.task, predictor.preprocessing, config)
    base = (config.export_dir or default_dir).resolve()
    folders = {name: versions.folder_of(base, name) for name in config.export_format}
    with versions.locked(base):
        paths = _published(folders, predictor, config) if reuse else None
        if paths is None:
            number = versions.unused_version(folders.values(), config.model_version)
            paths = {name: folder / str(number) for name, folder in folders.items()}
        missing = {name: path for name, path in paths.items() if not path.exists()}
        if missing:
            with replacing(missing.values(), predictor, force=config.force):
                _Writer(predictor, config, quantizer, budget).write(missing)
        name = config.model_name or server_config.configured_name(base) or _name_of_run(default_dir)
        if SAVED_MODEL in paths:
            server_config.write_config(base, name)
    if predictor.source is not None:
        predictor.provenance.note_run(predictor.source)
    if SAVED_MODEL in paths and not tensorflow_can_open(base):
        log.warning(
            "tensorflow_model_server cannot read a path with '[', '\\' or bytes that are not UTF-8. "
            "Serve %s with Docker, or copy it to another place.",
            base,
        )
    files = {
        name: ExportedFile(path / FILE_FORMATS[name].file_name, Description.read(path).check)
        for name, path in paths.items()
        if name != SAVED_MODEL
    }
    path = paths[config.export_format[0]]
    description = Description.read(path)
    return Export(path, name, int(path.name), description.provenance, description.check, not missing, files)


class _Writer:
    """Writes one model in several formats."""

    def __init__(
        self, predictor: Predictor, config: ServingConfig, quantizer: Quantizer | None, budget: ChoiceConfig
    ) -> None:
        self.predictor, self.config, self.quantizer, self.budget = predictor, config, quantizer, budget
        folded = fold_batch_norm(predictor.network.model)
        # A folded copy finds its parts by its last layer with weights, and a detector's is not its head.
        same = folded is predictor.network.model or predictor.network.head_layer is predictor.network.votes
        self.folded = None if same else dataclasses.replace(predictor, model=Network(folded))

    def write(self, paths: Mapping[str, Path]) -> None:
        """The files wait in memory until the SavedModel has passed too, so a refusal publishes nothing."""
        log.info("Exporting and checking version %s.", next(iter(paths.values())).name)
        files = {name: self._try_folded(partial(self._file, name)) for name in paths if name != SAVED_MODEL}
        for name, (file, _) in files.items():
            self._hold_to_budget(name, len(file.content), file.seconds_for_one)
        if SAVED_MODEL in paths:
            probes = make_probes(self.predictor, self.config)
            self._try_folded(partial(self._saved_model, paths[SAVED_MODEL], probes))
        for name, (file, check) in files.items():
            with storage.publishing(paths[name]) as folder:
                folder.mkdir()
                (folder / FILE_FORMATS[name].file_name).write_bytes(file.content)
                _description(self.predictor, self.config, name, check).write(folder)

    def _hold_to_budget(self, name: str, size: int, seconds: Callable[[], float] | None = None) -> None:
        """The search measured another file if the flags have changed. A time depends on the machine too."""
        megabytes, milliseconds = self.budget.max_megabytes, self.budget.max_milliseconds
        if megabytes and size > 1e6 * megabytes and not self.config.force:
            raise InputError(
                f"The {name} export has {size / 1e6:.3g} MB, and the run has --max_megabytes={megabytes:g}, "
                "so nothing was published. Use the run's own --export_format and --quantize, or add --force."
            )
        if milliseconds and seconds and (taken := 1000 * seconds()) > milliseconds:
            log.warning(
                "The %s file takes %.3g ms here, above --max_milliseconds=%g.", name, taken, milliseconds
            )

    def _try_folded(self, export: Callable[[Predictor], Result]) -> Result:
        """Exports with BatchNorm folded, or else as it is: a tiny variance can magnify rounding."""
        if self.folded is not None:
            try:
                return export(self.folded)
            except AnswersDiffer:
                log.warning("Folding BatchNorm changed the answers, so the network is exported as it is.")
        return export(self.predictor)

    def _file(self, name: str, model: Predictor) -> tuple[ModelFile, Check]:
        with explaining_failure(name):
            file = file_type(name).convert(model)
            check = verify_file(file, self.predictor)
            if self.quantizer is None:
                return file, check
            file, trial = self.quantizer.quantize(file, model)
        return file, dataclasses.replace(check, trial=trial)

    def _saved_model(self, path: Path, probes: Probes, model: Predictor) -> None:
        with storage.publishing(path) as unfinished, plain_path(unfinished) as folder:
            (unfinished / EXTRAS).mkdir(parents=True)
            (folder / EXAMPLE).write_bytes(probes.example)
            try:
                write_saved_model(model, self.config, folder)
                write_warmup(folder, [probe.request for probe in probes.warmup])
            except tf.errors.OpError as error:
                raise KerastrainError(
                    f"Cannot write {path}: {error.message}. Earlier versions are intact. "
                    "Free some space, or choose another --export_dir."
                ) from error
            if self.config.export_format == (SAVED_MODEL,):  # Beside a model file, it is for a server.
                model_files = [folder / "saved_model.pb", *folder.glob("variables/*")]
                self._hold_to_budget(SAVED_MODEL, sum(file.stat().st_size for file in model_files))
            Description.of(self.predictor, self.config, SAVED_MODEL, verify(folder, probes)).write(unfinished)


def require_exportable(task: Task, preprocessing: Preprocessing, config: ServingConfig) -> None:
    """Refuses a model that a format would answer otherwise than evaluation did."""
    if "mediapipe" not in config.export_format:
        return
    if "class_id" not in task.decision.served or task.decision.cuts:
        raise InputError(
            "--export_format=mediapipe names the likeliest classes, and has no place for this model's "
            "thresholds, tags or numbers. Use --export_format=litert."
        )
    if preprocessing.resize != "squash":
        raise InputError(
            "--export_format=mediapipe squashes each picture, and this model has "
            f"--resize={preprocessing.resize}. Train with --resize=squash, or use --export_format=litert."
        )


def quantizer_for(folder: RunFolder, predictor: Predictor, config: ServingConfig) -> Quantizer | None:
    if config.quantize == "none":
        return None
    record = folder.read_record()
    try:
        data = run_data(folder)
    except InputError as error:
        raise InputError(
            f"--quantize is judged on the images of {folder.path}, but its data "
            f"({record.config.data}) is gone or has changed. Put it back, or use --quantize=none."
        ) from error
    return Quantizer(predictor, config, data, cached_features(record, predictor), record.data.trained_on)


def _description(predictor: Predictor, config: ServingConfig, format_name: str, check: Check) -> Description:
    held = predictor if format_name == SAVED_MODEL else file_type(format_name).held(predictor)
    return Description.of(held, config, format_name, check)


def _published(
    folders: Mapping[str, Path], predictor: Predictor, config: ServingConfig
) -> dict[str, Path] | None:
    """Returns each format's place in a version that holds this model. Some may still be missing."""
    number = config.model_version or max(versions.taken_versions(folders.values()), default=0)
    found = {name: versions.taken_versions([folder]).get(number) for name, folder in folders.items()}
    held = [_holds(path, predictor, config, name) for name, path in found.items() if path]
    if not held or not all(held):
        return None
    return {name: path or folders[name] / str(number) for name, path in found.items()}


def _holds(version: Path, predictor: Predictor, config: ServingConfig, format_name: str) -> bool:
    """Tells whether the version is whole, and says of itself what a new one would."""
    if version.suffix == versions.WITHDRAWN or not versions.is_complete(version):
        return False
    try:
        stored = Description.read(version)
    except InputError:  # It is damaged, or somebody else's.
        return False
    return stored == _description(predictor, config, format_name, stored.check)


def _name_of_run(export_folder: Path) -> str:
    """Returns the run folder's name, in characters that need no quoting anywhere."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", export_folder.resolve().parent.name).strip("_.-") or "model"
