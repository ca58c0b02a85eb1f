import http.server
import json
import logging
import os
import subprocess
import sys
import threading

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from kerastrain.errors import InputError
from kerastrain.models.build import calibrate, needs_calibration
from kerastrain.models.pretrained import describe_pretrained, load_pretrained, transfer_weights
from tests.models.networks import as_if_trained, assert_same_answers, build, images

CONFIG = {
    "architecture": "resnet18",
    "pretrained_cfg": {
        "input_size": [3, 160, 160],
        "interpolation": "bicubic",
        "crop_pct": 0.95,
        "mean": [0.4, 0.5, 0.6],
        "std": [0.1, 0.2, 0.3],
    },
}


def torch_resnet18(classes):
    """Random tensors with the names and shapes of torchvision's state dict."""
    shapes = {"fc.weight": (classes, 512), "fc.bias": (classes,)}

    def add(conv, norm, inputs, outputs, size):
        shapes[f"{conv}.weight"] = (outputs, inputs, size, size)
        shapes.update(
            {f"{norm}.{part}": (outputs,) for part in ("weight", "bias", "running_mean", "running_var")}
        )
        shapes[f"{norm}.num_batches_tracked"] = (1,)

    add("conv1", "bn1", 3, 64, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, index in ((0, 1), (0, 2), (1, 1), (1, 2)):
            at = f"layer{stage}.{block}"
            add(
                f"{at}.conv{index}",
                f"{at}.bn{index}",
                inputs if (block, index) == (0, 1) else width,
                width,
                3,
            )
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", inputs, width, 1)
    rng = np.random.default_rng(0)
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(("classes", "dtype"), [(3, np.float32), (7, ml_dtypes.bfloat16)])
def test_a_timm_folder_brings_its_settings_and_weights(tmp_path, classes, dtype):
    tensors = {name: tensor.astype(dtype) for name, tensor in torch_resnet18(classes).items()}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    assert describe_pretrained(tmp_path).settings == {
        "model": "resnet18",
        "stem": "imagenet",
        "image_size": 160,
        "channels": 3,
        "mean": (0.4, 0.5, 0.6),
        "std": (0.1, 0.2, 0.3),
        "resize": "crop",
        "crop_fraction": 0.95,
        "interpolation": "bicubic",
    }
    network = build("resnet18", 32, classes=3)
    assert load_pretrained(network, tmp_path) == (classes != 3)
    layer = network.get_layer
    assert layer("layer3_0_conv1").kernel.numpy()[0, 2, 5, 9] == tensors["layer3.0.conv1.weight"][9, 5, 0, 2]
    assert (
        layer("layer2_0_downsample_1").moving_variance.numpy()[4]
        == tensors["layer2.0.downsample.1.running_var"][4]
    )
    assert (layer("head").kernel.numpy()[8, 1] == tensors["fc.weight"][1, 8]) == (classes == 3)


def take_over(way, source, network, folder):
    if way == "network":
        return transfer_weights(source, network)
    path = folder / f"saved{way}"
    source.compile(optimizer="adam")
    source.optimizer.build(source.trainable_variables)
    (source.save if way == ".keras" else source.save_weights)(path)
    return load_pretrained(network, path)


WAYS = pytest.mark.parametrize("way", ["network", ".keras", ".weights.h5"])


@WAYS
def test_the_same_classes_keep_the_head(way, tmp_path):
    source, network = as_if_trained(build(seed=1)), build(seed=2)
    calibrate(source, images(source))
    assert take_over(way, source, network, tmp_path) is False
    assert_same_answers(network, source, images(source))
    assert not needs_calibration(network)


@WAYS
def test_another_class_count_replaces_the_head_and_says_so(way, tmp_path, caplog):
    caplog.set_level(logging.INFO, "kerastrain")
    source, network = build("lenet5", classes=5, seed=1), build("lenet5", classes=3, seed=2)
    expected = source.get_weights()[:-2] + network.get_weights()[-2:]
    assert take_over(way, source, network, tmp_path) is True
    assert all(map(np.array_equal, network.get_weights(), expected))
    assert "has 5 classes, so a new head is trained for these 3" in caplog.text


@WAYS
@pytest.mark.parametrize("other", [{"widths": (8, 16)}, {"widths": (8, 12, 12)}, {"block_depth": 1}])
def test_any_other_mismatch_is_an_error_and_changes_nothing(way, other, tmp_path):
    network = build(seed=2)
    before = network.get_weights()
    with pytest.raises(InputError, match="does not fit --model=fastnet"):
        take_over(way, as_if_trained(build(seed=1, **other)), network, tmp_path)
    assert all(map(np.array_equal, before, network.get_weights()))


def test_a_file_without_a_head_gives_the_backbone(tmp_path):
    source, network = build("lenet5", seed=1), build("lenet5", seed=2)
    headless = keras.Model(source.input, source.get_layer("dense2").output)
    assert take_over(".weights.h5", headless, network, tmp_path) is True
    assert all(map(np.array_equal, network.get_weights()[:-2], headless.get_weights()))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no weights"),
        ({"pytorch_model.bin": "x"}, "is a pickle"),
        ({"a.keras": "x", "b.keras": "x"}, "several weight files"),
        ({"a.keras": "x"}, "damaged"),
        ({"a.weights.h5": ""}, "damaged"),
        ({"model.safetensors": "cut short"}, "cannot read"),
        ({"model.safetensors": "", "config.json": "{"}, "not a timm configuration"),
        ({"model.safetensors": "", "config.json": "[]"}, "not a timm configuration"),
        ({"model.safetensors": "", "config.json": json.dumps({**CONFIG, "architecture": "vit"})}, "is a vit"),
    ],
)
def test_bad_folders_are_explained(files, message, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"--pretrained=.*{message}"):
        load_pretrained(build("lenet5"), tmp_path)


def test_an_older_h5_file_says_how_to_convert_it(tmp_path):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file["model_weights/dense/dense/kernel:0"] = np.zeros((2, 2))
    with pytest.raises(InputError, match="save it again"):
        load_pretrained(build("lenet5"), tmp_path / "old.h5")


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves one model in the way that Hugging Face does."""

    def do_HEAD(self):
        name = self.path.removeprefix("/timm/tiny/resolve/main/")
        self.body = {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": b"weights"}.get(
            name, b""
        )
        self.send_response(200 if self.body else 404)
        for header in (("ETag", f'"{len(self.body)}"'), ("X-Repo-Commit", "a" * 40)):
            self.send_header(*header)
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *args):
        pass


DESCRIBE = """
import sys
from kerastrain.models.pretrained import WeightsUnavailable, describe_pretrained
for name in sys.argv[1:]:
    try:
        print(describe_pretrained(name).path.read_text())
    except WeightsUnavailable as error:
        print(error)
assert "tensorflow" not in sys.modules
"""


def test_a_download_is_kept_for_offline_use_and_a_failure_names_the_way_out(tmp_path):
    def describe(*names):
        environment = {
            k: v
            for k, v in os.environ.items()
            if not k.upper().startswith("HF_") and "PROXY" not in k.upper()
        }
        environment.update(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HOME=str(tmp_path))
        command = [sys.executable, "-c", DESCRIBE, *names]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        assert "Retrying" not in result.stderr
        return result.stdout.splitlines()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            downloaded, misspelt = describe("timm/tiny", "timm/tinny")
        finally:
            server.shutdown()
    cached, unreachable = describe("timm/tiny", "timm/other")

    assert downloaded == cached == "weights"
    assert "Check the name" in misspelt and "--pretrained=none" in misspelt
    assert "Check the network" in unreachable and "--pretrained=none" in unreachable
