"""Opt-in: KERASTRAIN_TIMM_PYTHON names an interpreter that has timm. It downloads the weights."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.model import TIMM_WEIGHTS, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.models.build import build_network
from kerastrain.models.folding import fold_batch_norm
from kerastrain.models.pretrained import describe_pretrained, load_pretrained
from kerastrain.pipeline.preprocess import fit_to_input, normalise

TIMM_PYTHON = os.environ.get("KERASTRAIN_TIMM_PYTHON")


@pytest.mark.shared
@pytest.mark.skipif(not TIMM_PYTHON, reason="set KERASTRAIN_TIMM_PYTHON to an interpreter with timm")
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", *TIMM_WEIGHTS.values()])
def test_answers_as_timm_does(name, shared_data, tmp_path):
    files = sorted(map(str, (shared_data / "flowers").glob("*/*.jpg")))
    (tmp_path / "files.json").write_text(json.dumps(files))
    script = Path(__file__).with_name("timm_reference.py")
    subprocess.run([TIMM_PYTHON, script, name, tmp_path / "files.json", tmp_path / "timm.npz"], check=True)
    timm = np.load(tmp_path / "timm.npz")

    settings = describe_pretrained(name).settings
    preprocessing = Preprocessing.pick(settings)
    network = build_network(ModelConfig.pick(settings), preprocessing.shape, 1000)
    load_pretrained(network, name)
    folded = fold_batch_norm(network.model)
    gap = max(np.abs(model(timm["inputs"]) - timm["logits"][:8]).max() for model in (network.model, folded))

    def read(file):
        pixels = tf.io.decode_jpeg(tf.io.read_file(file), 3, dct_method="INTEGER_ACCURATE")
        return normalise(fit_to_input(pixels, preprocessing), preprocessing)

    predict = tf.function(folded)
    batches = tf.data.Dataset.from_tensor_slices(files).map(read).batch(16)
    same = np.concatenate([np.argmax(predict(batch), 1) for batch in batches]) == timm["logits"].argmax(1)
    print(f"{name}: logits within {gap:.1e}; the same top-1 on {same.sum()} of {same.size}")
    assert gap < 1e-3
    assert same.mean() >= 0.99
