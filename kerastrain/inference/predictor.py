"""A trained model, opened from a run or an export. Evaluation, prediction and export all go through it.

It imports TensorFlow only where that is used, so that an ONNX or LiteRT file answers without it.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain.config.data import FULL_RANGE
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError, KerastrainError
from kerastrain.inference.images import ImageLike, as_images, describe, read_batches
from kerastrain.inference.provenance import Provenance
from kerastrain.pipeline.geometry import scale_and_shift
from kerastrain.runs.folder import RunFolder
from kerastrain.tasks import Task
from kerastrain.tasks.results import VERDICTS

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from kerastrain.inference.familiarity import Familiarity
    from kerastrain.models.network import Network

Outputs = dict[str, "tf.Tensor"]
Arrays = dict[str, np.ndarray]

# About 32 images of 224 pixels: enough to keep the cores busy, in a few hundred MB of activations.
_PIXELS_PER_BATCH = 32 * 224 * 224
_MAX_BATCH = 512


@dataclasses.dataclass(frozen=True)
class Predictor:
    """What `kerastrain.load` returns. Its public names are `classes`, `keras_model`, `predict` and `embed`.

    An image is a path, a file's bytes, a PIL image or an array `[H, W]` or `[H, W, C]`. The methods take
    one image, a sequence of them or an array `[N, H, W, C]`, and always give a row for each image.
    """

    # A run's float32 network, or the `forward` that an export holds.
    model: Network | Callable[[tf.Tensor], Outputs] = dataclasses.field(repr=False)
    preprocessing: Preprocessing
    task: Task
    provenance: Provenance = dataclasses.field(default_factory=Provenance, repr=False)
    familiarity: Familiarity | None = dataclasses.field(default=None, repr=False)  # An export holds its own.
    pixel_range: tuple[int, int] = FULL_RANGE  # the samples of a 16-bit image that are black and white
    basic_dicom: bool = False  # whether DICOM files are read as they were for this model's training
    source: Path | None = None  # the run, or the export's version folder, that it was opened from

    @classmethod
    def of_run(cls, folder: RunFolder, checkpoint: str = "auto", model: Any = None) -> Predictor:
        """Rebuilds the network in float32, with averaged weights where the run keeps them.

        Nothing is calibrated here: `workflows.load.open_run` gives the answers that users get.
        `model` is the object that `train` was given, for a run that could not store it.
        """
        from kerastrain.models.build import build_network
        from kerastrain.runs.objects import builder_for
        from kerastrain.training.state import restore_for_inference

        record = folder.read_record()
        path, saved = folder.checkpoints.choose(checkpoint)
        preprocessing = record.config.input.preprocessing
        architecture = record.config.model.for_inference()
        builder = builder_for(folder, architecture.model, model)
        network = build_network(architecture, preprocessing.shape, len(record.task.classes), builder=builder)
        restore_for_inference(network.model, saved.arrays)
        digest = hashlib.sha256()
        for weight in network.model.weights:
            digest.update(weight.numpy().tobytes())
        provenance = Provenance(
            model=Path(architecture.model).name,  # A network of the user's own may be named by its file.
            checkpoint=path.name,
            step=saved.state["step"],
            weights_sha256=digest.hexdigest(),
            data_fingerprint=record.data.fingerprint,
            versions=record.versions,
        )
        return cls(
            network,
            preprocessing,
            record.task,
            provenance,
            pixel_range=record.data.pixel_range,
            basic_dicom=record.data.basic_dicom,
            source=folder.path,
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @property
    def network(self) -> Network:
        if callable(self.model):
            raise InputError("An export holds no Keras model. Load the run that it came from.")
        return self.model

    @functools.cached_property
    def keras_model(self) -> keras.Model:
        """From normalised images, as `kerastrain.dataset` gives them, to logits or a regression's values."""
        import keras

        model, scaling = self.network.stock_model, self.task.targets.scaling
        if scaling is None:
            return model
        unscale = keras.layers.Rescaling(*(part.tolist() for part in scaling), dtype="float32")
        images = keras.Input(self.preprocessing.shape)
        return keras.Model(images, unscale(model(images)))

    def predict(self, images: ImageLike | Sequence[ImageLike]) -> Arrays:
        """The answers that `serving_default` gives, with text as `str`."""
        answers = self._gathered(images, self.answers_of)
        return {key: _as_text(x) if x.dtype.kind == "S" else x for key, x in answers.items()}

    def embed(self, images: ImageLike | Sequence[ImageLike]) -> np.ndarray:
        """The float32 features `[N, width]` that the network's head reads."""

        def embedding(outputs: Arrays) -> Arrays:
            if "embedding" not in outputs:
                raise InputError(
                    "This model gives no embeddings. If it is an export of release 0.1, export its run "
                    "again. A network of your own must be functional or Sequential, and end in a Dense layer."
                )
            return {"embedding": outputs["embedding"]}

        return self._gathered(images, embedding)["embedding"]

    @functools.cached_property
    def forward(self) -> tf.types.experimental.ConcreteFunction:
        """Takes normalised images to the `outputs`, the raw `logits` and the `embedding`. Traced once."""
        if callable(self.model):
            return self.model
        import tensorflow as tf

        function = tf.function(functools.partial(self._forward, self.model), autograph=False)
        return function.get_concrete_function(tf.TensorSpec((None, *self.preprocessing.shape)))

    def outputs(self, logits: tf.Tensor, embedding: tf.Tensor | None = None) -> Outputs:
        """The task's outputs and, where the model has them, `familiarity` and `accepted`."""
        outputs = self.task.decision.outputs(logits)
        if "sure" in outputs:
            outputs["accepted"] = outputs["sure"]
        if self.familiarity is not None and embedding is not None:
            outputs["familiarity"], familiar = self.familiarity.outputs(embedding)
            outputs["accepted"] = familiar & outputs["sure"] if "sure" in outputs else familiar
        return outputs

    def answers_of(self, outputs: Outputs, take: Callable[[Any, Any], Any] = np.take) -> Outputs:
        """What a client gets of `forward`'s outputs. For tensors, `take` is `tf.gather`."""
        decision = self.task.decision
        served = {key: outputs[key] for key in (*decision.served, *VERDICTS) if key in outputs}
        return served | decision.text_outputs(outputs, take)

    def compute(self, images: tf.Tensor, *, eager: bool = False) -> Arrays:
        """Runs `forward`, and refuses what a diverged network gives. `eager` saves the time to trace it."""
        if eager and not callable(self.model):
            return _finite(self._forward(self.model, images))
        return _finite(self.forward(images))

    def compute_from(self, features: np.ndarray) -> Arrays:
        """What `compute` gives for the images for which a run's `backbone` gives these features."""
        import tensorflow as tf

        return _finite(self._from_features(self.network.head, tf.constant(features)))

    @property
    def verdicts(self) -> tuple[str, ...]:
        """Which of `familiarity` and `accepted` the model gives."""
        return self.provenance.decisions.answers if self.provenance.decisions else ()

    @property
    def batch_size(self) -> int:
        height, width, _ = self.preprocessing.shape
        return max(1, min(_MAX_BATCH, _PIXELS_PER_BATCH // (height * width)))

    def each(
        self, images: Sequence[ImageLike], batch_size: int | None = None, *, eager: bool = False
    ) -> Iterator[Arrays | str]:
        """Yields each image's row of `compute`, or the reason why it could not be read."""
        size, (scale, shift) = batch_size or self.batch_size, scale_and_shift(self.preprocessing)
        for loaded in read_batches(
            images, self.preprocessing, self.pixel_range, size, basic_dicom=self.basic_dicom
        ):
            readable = [image for image in loaded if not isinstance(image, str)]
            outputs = self.compute(np.stack(readable) * scale - shift, eager=eager) if readable else {}
            rows = (dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True))
            yield from (image if isinstance(image, str) else next(rows) for image in loaded)

    def _forward(self, network: Network, images: tf.Tensor) -> Outputs:
        try:
            backbone, head = network.backbone, network.head
        except InputError:  # A user's network need not have parts.
            logits = network.model(images, training=False)
            return self.outputs(logits) | {"logits": logits}
        return self._from_features(head, backbone(images, training=False))

    def _from_features(self, head: keras.Model, features: tf.Tensor) -> Outputs:
        logits = head(features, training=False)
        embedding = self.network.embedding(features)
        own = {"logits": logits, "embedding": embedding, **self.network.maps(features)}
        return self.outputs(logits, embedding) | own

    def _gathered(self, given: Any, pick: Callable[[Arrays], Arrays]) -> Arrays:
        images, rows = as_images(given, self.pixel_range, self.preprocessing.channels), []
        for index, row in enumerate(self.each(images)):
            if isinstance(row, str):
                raise InputError(f"Cannot read {describe(images[index], index)}: {row}.")
            rows.append({key: np.asarray(value) for key, value in pick(row).items()})
        return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


def _finite(tensors: Outputs) -> Arrays:
    outputs = {key: np.asarray(value) for key, value in tensors.items()}
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise KerastrainError(
            "The model's outputs are not finite numbers, so its training diverged. "
            "Use an earlier --checkpoint, or train again with a lower --learning_rate."
        )
    return outputs


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.array([value.decode() for value in values.flat]).reshape(values.shape)
