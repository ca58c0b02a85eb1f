"""Checkpoint to a new SavedModel version, which is checked before it is published."""

import dataclasses
import hashlib
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain import storage
from kerastrain.config.model import MODELS
from kerastrain.config.serving import ExportConfig, ServingConfig
from kerastrain.errors import InputError, KerastrainError
from kerastrain.inference.predictor import Predictor
from kerastrain.models.folding import fold_batch_norm
from kerastrain.models.network import Network
from kerastrain.runs.folder import RunFolder
from kerastrain.serving import launch, server_config, versions
from kerastrain.serving.description import EXAMPLE, EXTRAS, Description
from kerastrain.serving.formats.saved_model import write_saved_model
from kerastrain.serving.paths import plain_path, tensorflow_can_open
from kerastrain.serving.probes import Probes, make_probes
from kerastrain.serving.reference import AnswersDiffer
from kerastrain.serving.verify import Check, verify
from kerastrain.serving.warmup import write_warmup
from kerastrain.version import VERSION

log = logging.getLogger(__name__)

_SIGNATURE_FLAGS = ("inference_channels_first", "inference_batch_size", "serving_max_pixels")


@dataclass(frozen=True)
class Export:
    path: Path  # the version's folder, absolute
    name: str
    version: int
    provenance: dict[str, Any]
    check: Check
    reused: bool = False  # it already held these weights and settings

    @property
    def docker_command(self) -> str:
        return launch.docker_command(self.path.parent, self.name, frozen_weights=self._frozen_weights)

    @property
    def server_command(self) -> str:
        return launch.server_command(self.path.parent, self.name, frozen_weights=self._frozen_weights)

    @property
    def curl_command(self) -> str:
        return launch.curl_command(self.name, self.path / EXAMPLE)

    @property
    def _frozen_weights(self) -> bool:
        """A user's own network might compute a kernel from its input; no listed one does."""
        return self.provenance.get("model") in MODELS


def run(config: ExportConfig, model: Any = None) -> Export:
    folder = RunFolder(config.run_dir)
    versions.require_usable(config.serving.export_dir or folder.export)
    return publish(Predictor.of_run(folder, config.serving.checkpoint, model), config.serving, folder.export)


def publish(predictor: Predictor, config: ServingConfig, default_dir: Path, *, reuse: bool = False) -> Export:
    """Adds a version. With `reuse`, the newest (or the one asked for) stands if it is this very model."""
    base = (config.export_dir or default_dir).resolve()
    identity = _identity(predictor, config)
    with versions.locked(base):
        path = _published(base, config.model_version, identity) if reuse else None
        reused = path is not None
        if path is None:
            path = base / str(versions.unused_version(base, config.model_version))
            _write_version(predictor, config, identity, path)
        name = config.model_name or server_config.configured_name(base) or _name_of_run(default_dir)
        server_config.write_configs(base, name, config.inference_batch_size)
    if not tensorflow_can_open(base):
        log.warning(
            "tensorflow_model_server cannot read a path with '[', '\\' or bytes that are not UTF-8. "
            "Serve %s with Docker, or copy it to another place.",
            base,
        )
    description = Description.read(path)
    return Export(path, name, int(path.name), description.provenance, Check(**description.check), reused)


def _write_version(predictor: Predictor, config: ServingConfig, identity: str, path: Path) -> None:
    log.info("Exporting and checking version %s.", path.name)
    probes = make_probes(predictor, config)
    folded = fold_batch_norm(predictor.keras_model)
    faster = (
        predictor
        if folded is predictor.keras_model
        else dataclasses.replace(predictor, model=Network(folded))
    )
    # Folding can magnify rounding where a variance is tiny. Right and slower beats no export.
    for model in (faster, predictor):
        try:
            with storage.publishing(path) as partial, plain_path(partial) as folder:
                (partial / EXTRAS).mkdir(parents=True)
                _write_files(model, config, probes, folder, path)
                check = verify(folder, probes)
                Description(
                    task=predictor.task,
                    preprocessing=predictor.preprocessing,
                    signatures=_signature_flags(config),
                    provenance=predictor.provenance,
                    identity=identity,
                    pixel_range=predictor.pixel_range,
                    check=dataclasses.asdict(check),
                ).write(partial)
            return
        except AnswersDiffer:
            if model is predictor:
                raise
            log.warning("Folding BatchNorm changed the answers, so the network is exported as it is.")


def _write_files(
    predictor: Predictor, config: ServingConfig, probes: Probes, folder: Path, path: Path
) -> None:
    (folder / EXAMPLE).write_bytes(probes.example)
    try:
        write_saved_model(predictor, config, folder)
        write_warmup(folder, [probe.request for probe in probes.warmup])
    except tf.errors.OpError as error:
        raise KerastrainError(
            f"Cannot write {path}: {error.message}. Earlier versions are intact. "
            "Free some space, or choose another --export_dir."
        ) from error


def _published(base: Path, wanted: int | None, identity: str) -> Path | None:
    found = versions.list_versions(base)
    path = found.get(wanted or max(found, default=0))
    try:
        return (
            path
            if path and versions.is_complete(path) and Description.read(path).identity == identity
            else None
        )
    except InputError:  # somebody else's version, or a damaged one
        return None


def _identity(predictor: Predictor, config: ServingConfig) -> str:
    settings: list[Any] = [
        VERSION,
        predictor.classes,
        predictor.task.to_json(),
        predictor.preprocessing.values(),
        predictor.pixel_range,
    ]
    settings += [_signature_flags(config), predictor.provenance.get("decisions")]
    digest = hashlib.sha256(json.dumps(settings).encode())
    for weight in predictor.keras_model.weights:
        digest.update(np.ascontiguousarray(weight.numpy()).data)
    return digest.hexdigest()


def _signature_flags(config: ServingConfig) -> dict[str, Any]:
    return {name: getattr(config, name) for name in _SIGNATURE_FLAGS}


def _name_of_run(export_folder: Path) -> str:
    """The run folder's name, in characters that need no quoting anywhere."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", export_folder.resolve().parent.name).strip("_.-") or "model"
