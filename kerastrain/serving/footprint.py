"""The size of what would be published for a network, and its time for one image, before it is trained."""

import math
from dataclasses import dataclass

import numpy as np

from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import SAVED_MODEL, ServingConfig
from kerastrain.inference.familiarity import IMAGES_PER_CENTRE, MOST_IMAGES, Familiarity
from kerastrain.inference.predictor import Predictor
from kerastrain.models.folding import fold_batch_norm
from kerastrain.models.network import Network
from kerastrain.serving.formats.model_file import file_type, processor_seconds
from kerastrain.serving.verify_file import explaining_failure
from kerastrain.tasks import Task

_GRAPH_BYTES = 1_200_000  # about what a SavedModel holds besides its weights


@dataclass(frozen=True)
class Footprint:
    megabytes: float
    milliseconds: float  # of processor time, so other work on the machine counts for little


def measure(
    network: Network,
    settings: Preprocessing,
    task: Task,
    config: ServingConfig,
    num_images: int = MOST_IMAGES,
) -> Footprint:
    """Takes the largest and slowest of the model files in `config`, or the SavedModel if it names none.

    `network` is in float32, and no kernel of it is all zeros, since converters drop those.
    """
    random = np.random.default_rng(0)
    width = network.embedding(np.zeros((1, network.feature_size))).shape[1]
    centres = random.random((min(num_images, MOST_IMAGES) // IMAGES_PER_CENTRE, width), np.float32)
    familiarity = Familiarity(centres, random.random(100), 0.05) if len(centres) else None
    model = Predictor(Network(fold_batch_norm(network.model)), settings, task, familiarity=familiarity)
    pixels = random.integers(0, 256, (1, *settings.shape), np.uint8)
    if config.export_format == (SAVED_MODEL,):
        size = 4 * sum(math.prod(x.shape) for x in model.forward.variables) + centres.nbytes + _GRAPH_BYTES
        return Footprint(
            size / 1e6, 1000 * processor_seconds(lambda: model.forward(pixels.astype(np.float32)))
        )
    costs = []
    for name in {*config.export_format} - {SAVED_MODEL}:
        with explaining_failure(name):
            file = file_type(name).convert(model)
            if config.quantize != "none":
                file = file.quantized(model, config.quantize, [pixels])
            costs.append((len(file.content) / 1e6, 1000 * file.seconds_for_one()))
    return Footprint(*np.max(costs, 0).tolist())
