"""Opens the model that `eval` or `predict` was pointed at."""

import numpy as np
import tensorflow as tf

from kerastrain.config.evaluation import ClassifierConfig
from kerastrain.evaluation.classifier import Classifier
from kerastrain.runs.folder import RunFolder
from kerastrain.serving.exported import load_export
from kerastrain.workflows.runs import load_trained


def load_classifier(config: ClassifierConfig) -> Classifier:
    if config.export_dir is None:
        assert config.run_dir is not None
        return Classifier.of(load_trained(RunFolder(config.run_dir), config.checkpoint))
    export = load_export(config.export_dir)

    def function(images: tf.Tensor) -> np.ndarray:
        # A probability can underflow to zero, which has no logarithm.
        return np.log(np.maximum(export.predict(images), np.finfo(np.float32).tiny))

    provenance = export.provenance | {"export_dir": str(export.path.resolve())}
    return Classifier(function, export.preprocessing, tuple(export.classes), provenance)
