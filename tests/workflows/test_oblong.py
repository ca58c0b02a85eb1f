"""An input that is not square, from the flags to the served answer."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain


@pytest.mark.thorough
def test_padding_keeps_a_mark_at_the_edge_from_training_to_serving(tmp_path):
    random = np.random.default_rng(0)
    for index in range(64):
        pixels = random.integers(0, 60, (20, random.integers(80, 100), 3), np.uint8)
        pixels[:, :8] += np.uint8(190 * (index % 2))
        (folder := tmp_path / "tiles" / ("clean", "marked")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    flags = {"model": "lenet5", "image_size": "16,32", "resize": "pad", "flip": "both", "turns": True}
    flags |= {"crop": "none", "steps": 80, "inference_channels_first": True, "deterministic_ops": True}
    run = kerastrain.train(tmp_path / "tiles", tmp_path / "run", val_fraction=0.25, **flags)
    assert run.accuracy == 1

    served = tf.saved_model.load(str(run.export_path)).signatures
    assert served["inference"].structured_input_signature[1]["image"].shape[1:] == (3, 16, 32)
    files = [(tmp_path / "tiles" / name).read_bytes() for name in ("clean/0.png", "marked/1.png")]
    assert served["serving_default"](tf.constant(files))["class_name"].numpy().tolist() == [
        b"clean",
        b"marked",
    ]
