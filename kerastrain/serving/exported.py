"""A published version, loaded back into Python."""

import os
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from kerastrain.errors import InputError
from kerastrain.runs.folder import RunFolder
from kerastrain.serving import versions
from kerastrain.serving.description import Description
from kerastrain.serving.paths import plain_path


class ExportedModel:
    def __init__(self, path: Path) -> None:
        description = Description.read(path)
        self.path = path
        self.classes = description.classes
        self.preprocessing = description.preprocessing
        self.provenance = description.provenance
        self._channels_first = description.signatures["inference_channels_first"]
        self._batch_size = description.signatures["inference_batch_size"]
        try:
            with plain_path(path) as plain:
                self._model = tf.saved_model.load(str(plain))
        except (OSError, ValueError, DecodeError, tf.errors.OpError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{path} is damaged ({cause}). Export the run again.") from error

    def predict(self, images: tf.Tensor | np.ndarray) -> np.ndarray:
        """Normalised float32 `[N, H, W, C]` to probabilities, whatever form `inference` was given."""
        batch = np.asarray(images, np.float32)
        if not len(batch):
            return np.zeros((0, len(self.classes)), np.float32)
        if self._channels_first:
            batch = batch.transpose(0, 3, 1, 2)
        count, size = len(batch), self._batch_size or len(batch)
        if count % size:
            batch = np.concatenate([batch, np.zeros((-count % size, *batch.shape[1:]), np.float32)])
        infer = self._model.signatures["inference"]
        pieces = [infer(image=tf.constant(piece))["output"] for piece in np.split(batch, len(batch) // size)]
        return np.concatenate(pieces)[:count]


def load_export(path: str | os.PathLike[str]) -> ExportedModel:
    """Loads a version folder, or the highest version in a folder of them or in a run."""
    folder = Path(path)
    if versions.is_version(folder):
        return ExportedModel(folder)
    for base in (folder, RunFolder(folder).export):
        if base.is_dir() and (found := versions.list_versions(base)):
            return ExportedModel(found[max(found)])
    raise InputError(
        f"--export_dir: {folder} holds no exported model. Give a version folder such as RUN/export/1, "
        "or the folder above it."
    )
