"""DINOv2-S as a user of transformers would run it, and OpenVINO. Runs in PyTorch's environment."""

import csv
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score
from transformers import AutoModel

from benchmarks.timing import Figures, Laps, cores, processor_seconds, since_launch, throughput

torch.set_num_threads(cores())
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_BATCH, _SIDE = 8, 224


class _Features(torch.nn.Module):
    """The class token joined to the mean patch token, at unit length."""

    def __init__(self, weights: str, bfloat16: bool) -> None:
        super().__init__()
        self.model, self.bfloat16 = AutoModel.from_pretrained(weights).eval(), bfloat16

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            tokens = self.model(images).last_hidden_state.float()
        return torch.nn.functional.normalize(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))


def features_only(data: str, weights: str, bfloat16: bool) -> Figures:
    _features_of([path for path, _, _ in _listed(Path(data))], _Features(weights, bfloat16), crop=True)
    return {"seconds": since_launch()}


def linear_probe(data: str, weights: str, bfloat16: bool, crop: bool) -> Figures:
    """A linear head on frozen features. Without a test split, the score is cross-validated."""
    paths, labels, tested = map(np.array, zip(*_listed(Path(data)), strict=True))
    features = _features_of(list(paths), _Features(weights, bfloat16), crop=crop)
    if labels.dtype.kind == "f":
        head, scoring = RidgeCV(np.logspace(-4, 0, 5)), "r2"
    else:
        head = LogisticRegressionCV(Cs=np.logspace(0, 4, 5), scoring="neg_log_loss", max_iter=1000)
        scoring = "accuracy"
    if tested.any():
        score = get_scorer(scoring)(
            head.fit(features[~tested], labels[~tested]), features[tested], labels[tested]
        )
    else:
        score = cross_val_score(head, features, labels, scoring=scoring).mean()
    return {"seconds": since_launch(), "processor_seconds": processor_seconds(), "score": 100 * float(score)}


def embeddings(weights: str, bfloat16: bool, seconds: float) -> Figures:
    network, images = _Features(weights, bfloat16), torch.randn(_BATCH, 3, _SIDE, _SIDE)
    with torch.inference_mode():
        return throughput(map(network, itertools.repeat(images)), len, seconds)


def openvino_embeddings(weights: str, seconds: float) -> Figures:
    """OpenVINO picks bfloat16 by itself where the CPU has units for it."""
    import openvino

    images = torch.randn(_BATCH, 3, _SIDE, _SIDE)
    converted = openvino.convert_model(_Features(weights, False), example_input=images, input=images.shape)
    network = openvino.compile_model(converted, "CPU")
    return throughput(map(network, itertools.repeat(images.numpy())), lambda _: _BATCH, seconds)


def fine_tuning_step(weights: str, bfloat16: bool, batch: int, steps: int) -> Figures:
    """Every layer, with AdamW. The batch is made once, so PyTorch pays nothing for input."""
    network = torch.nn.Sequential(_Features(weights, bfloat16), torch.nn.Linear(768, 5)).train()
    optimizer, laps = torch.optim.AdamW(network.parameters(), 1e-5, fused=True), Laps(warm_up=2)
    images, labels = torch.randn(batch, 3, _SIDE, _SIDE), torch.arange(batch) % 5
    for _ in range(steps + 2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        laps.lap()
    return laps.figures()


def _listed(folder: Path) -> list[tuple[Path, str | float, bool]]:
    """Each image's path and class or value, and whether it is in the test split."""
    if (table := folder / "labels.csv").exists():
        rows = csv.DictReader(table.read_text().splitlines())
        return [
            (folder / row["file"], row.get("label") or float(row["value"]), row["split"] == "test")
            for row in rows
        ]
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))
    return [(path, path.parent.name, path.parent.parent.name == "test") for path in paths]


def _features_of(paths: list[Any], network: _Features, *, crop: bool) -> np.ndarray:
    def pixels(path: Path) -> np.ndarray:
        image = Image.open(path).convert("RGB")
        (width, height), half = image.size, min(image.size) * _SIDE / 256 / 2
        box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half) if crop else None
        resized = image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, box)
        return (np.asarray(resized, np.float32) / 255 - _MEAN) / _STD

    batches = (np.stack([*map(pixels, paths[at : at + _BATCH])]) for at in range(0, len(paths), _BATCH))
    with torch.inference_mode():
        return torch.cat([network(torch.from_numpy(x).permute(0, 3, 1, 2)) for x in batches]).numpy()
