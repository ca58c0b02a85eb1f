"""The part of a cluster's work that one process must do: `python -m benchmarks.serial_share 20000 200000`.

It starts a local Ray cluster, on JPEGs of 48 pixels and a network of one block. Features have the
default model's width. It prints processor seconds, so other work on the machine matters little.
"""

import argparse
import collections
import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

import kerastrain
from kerastrain import ray_workers
from kerastrain.runs.folder import RunFolder

_SIDE, _CLASSES = 48, 10
_NETWORK: dict[str, Any] = {"model": "dinov2", "transformer_size": (1, 384, 6, 8), "image_size": 14}


def write_photos(folder: Path, count: int) -> Path:
    random = np.random.default_rng(count)
    for index in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (_SIDE // 4, _SIDE // 4, 3), np.uint8))
        (place := folder / f"class{index % _CLASSES}").mkdir(parents=True, exist_ok=True)
        coarse.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).save(place / f"{index}.jpg")
    return folder


def _seconds() -> dict[str, float]:
    spent: dict[str, float] = collections.defaultdict(float, command=time.process_time())
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            role = "workers" if "".join(child.cmdline()).startswith("ray::") else "services"
            spent[role] += sum(child.cpu_times()[:2])
    return spent


@contextlib.contextmanager
def _printed(stage: str, count: int) -> Iterator[None]:
    before = _seconds()
    yield
    spent = {role: seconds - before[role] for role, seconds in _seconds().items()}
    figures = ", ".join(f"{role} {seconds:.1f} s" for role, seconds in spent.items())
    share, each = spent["command"] / sum(spent.values()), 1e6 * spent["command"] / count
    print(
        f"{stage} of {count:,}: {figures}; serial {share:.0%}, {each:.0f} microseconds an image", flush=True
    )


def main(counts: list[int], images_per_part: int, predicts: bool, scratch: Path) -> None:
    kerastrain.load_tensorflow()
    from kerastrain.inference.embeddings import Embedder

    class InParts(Embedder):
        batch_size = images_per_part

    few = write_photos(scratch / "few", 200)
    flags: dict[str, Any] = _NETWORK | {"pretrained": "none", "fit_head": True, "epochs": 0, "export": False}
    run = kerastrain.train(few, scratch / "run", **flags).run_dir
    model, architecture = kerastrain.load(run), RunFolder(run).read_record().config.model
    with ray_workers.connected("local"):
        kerastrain.predict(few, run_dir=run, batch_size=4)  # The workers import TensorFlow.
        for count in counts:
            photos = write_photos(scratch / f"photos-{count}", count)
            os.environ["KERASTRAIN_CACHE"] = str(scratch / f"cache-{count}")
            with _printed("Conversion", count):
                data = kerastrain.convert(photos, scratch / f"shards-{count}")
            with _printed("Features", count):
                InParts(model.network, architecture, model.preprocessing).of_data(data, *data.manifest.splits)
            if not predicts:
                continue
            with _printed("Prediction", count):
                kerastrain.predict(photos, run_dir=run, batch_size=32, output=scratch / f"{count}.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--batch", type=int, default=8, help="of features: 8 on a CPU and 64 on a GPU")
    parser.add_argument("--nopredict", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERASTRAIN_CACHE"] = str(Path(folder, "cache"))
        main(given.counts, given.batch, not given.nopredict, Path(folder))
