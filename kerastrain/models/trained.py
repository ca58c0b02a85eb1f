"""A trained network with all that is needed to use it."""

from dataclasses import dataclass, field
from typing import Any

import keras

from kerastrain.config.pipeline import Preprocessing


@dataclass(frozen=True)
class TrainedModel:
    network: keras.Model  # float32, outside any strategy; normalised images in, logits out
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    # JSON values: run_dir, model, checkpoint, step, weights_sha256, data_fingerprint, versions.
    provenance: dict[str, Any] = field(default_factory=dict)
