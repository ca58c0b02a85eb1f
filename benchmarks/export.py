"""One JPEG through an exported network, against a plain Keras export of the same network and preprocessing.

python benchmarks/export.py [--rounds=3] [--requests=40] [--image=photo.jpg] [--json]

Both run in TensorFlow's C++ loader, in turn and in fresh processes, with oneDNN off and on.
"""

import argparse
import io
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kerastrain.runtime import load_tensorflow

TARGET = 1.3
WARM_UP_REQUESTS = 3


def synthetic_photo() -> bytes:
    """500 x 375, the usual ImageNet size."""
    coarse = np.random.default_rng(0).integers(0, 256, (75, 100, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(coarse).resize((500, 375), Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def write_exports(folder: Path, model: str, image_size: int) -> dict[str, Path]:
    import keras
    import tensorflow as tf

    from kerastrain.config.model import ModelConfig
    from kerastrain.config.pipeline import Preprocessing
    from kerastrain.config.serving import ServingConfig
    from kerastrain.models.build import build_network
    from kerastrain.models.layers import REPLACEMENTS
    from kerastrain.models.trained import TrainedModel
    from kerastrain.pipeline.preprocess import fit_to_input, normalise
    from kerastrain.workflows.export import publish

    settings = Preprocessing(image_size=image_size, crop_fraction=0.875, interpolation="bicubic")
    network = build_network(ModelConfig(model=model), settings.shape, 1000)
    trained = TrainedModel(network, settings, tuple(map(str, range(1000))))
    ours = publish(trained, ServingConfig(), folder / "ours").path

    stock_kinds = {replacement: stock for stock, replacement in REPLACEMENTS.items()}

    def stock_layer(layer: keras.Layer) -> keras.Layer:
        config = {key: value for key, value in layer.get_config().items() if key != "round_parameters"}
        return stock_kinds.get(type(layer), type(layer)).from_config(config)

    plain = keras.models.clone_model(network, clone_function=stock_layer)
    plain.set_weights(network.get_weights())

    def prepare(content: tf.Tensor) -> tf.Tensor:
        return fit_to_input(tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE"), settings)

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        images = normalise(tf.map_fn(prepare, image_bytes, fn_output_signature=tf.uint8), settings)
        return {"probabilities": tf.nn.softmax(plain(images, training=False))}

    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", serve, [tf.TensorSpec([None], tf.string, "image_bytes")])
    archive.write_out(str(folder / "plain"), verbose=False)
    return {"kerastrain": ours, "plain_keras": folder / "plain"}


def measure(
    rounds: int = 3,
    requests: int = 40,
    model: str = "resnet18",
    image_size: int = 224,
    image: Path | None = None,
) -> dict[str, Any]:
    """For oneDNN off and on: each side's median milliseconds in every round, and the ratio of medians."""
    load_tensorflow()
    from kerastrain.serving.loader import Request, run_in_cpp

    content = image.read_bytes() if image else synthetic_photo()
    batch = [Request("serving_default", {"image_bytes": np.array([content], object)})]
    figures: dict[str, Any] = {"target": TARGET}
    with tempfile.TemporaryDirectory() as scratch:
        exports = write_exports(Path(scratch), model, image_size)
        for label, onednn in (("onednn_off", False), ("onednn_on", True)):
            times: dict[str, list[float]] = {side: [] for side in exports}
            answers = {}
            for _ in range(rounds):
                for side, path in exports.items():
                    replies = run_in_cpp(path, batch * (WARM_UP_REQUESTS + requests), onednn=onednn)
                    if replies[0].error:
                        raise RuntimeError(replies[0].error)
                    times[side].append(
                        1000 * statistics.median(r.seconds for r in replies[WARM_UP_REQUESTS:])
                    )
                    answers[side] = replies[-1].outputs["probabilities"]
            np.testing.assert_allclose(answers["kerastrain"], answers["plain_keras"], atol=1e-4)
            ratio = statistics.median(times["plain_keras"]) / statistics.median(times["kerastrain"])
            figures[label] = {"milliseconds": times, "ratio": ratio}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--image_size", type=int, default=224)
    parser.add_argument("--image", type=Path, help="an upright JPEG; by default a synthetic one")
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    figures = measure(flags.rounds, flags.requests, flags.model, flags.image_size, flags.image)
    if flags.json:
        print(json.dumps(figures, indent=2))
        return
    for label in ("onednn_off", "onednn_on"):
        sides = [
            f"{side} {statistics.median(times):.1f} ms ({min(times):.1f} to {max(times):.1f})"
            for side, times in figures[label]["milliseconds"].items()
        ]
        print(f"{label}: {', '.join(sides)}; {figures[label]['ratio']:.2f}x, target {TARGET}x")


if __name__ == "__main__":
    main()
