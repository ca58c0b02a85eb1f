"""How far the probabilities served from original files are from evaluation's.

python benchmarks/served_parity.py FOLDER... [--pretrained=timm/resnet18.a1_in1k]

Each folder's images are converted and evaluated in Keras, and also sent to an export in the C++ loader.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import kerastrain

if TYPE_CHECKING:
    from kerastrain.inference.predictor import Predictor

TOLERANCE = 1e-4


@dataclass
class Gaps:
    """The largest difference in any probability, by file."""

    exact: dict[str, float] = field(default_factory=dict)  # conversion kept the bytes, or was lossless
    recompressed: dict[str, float] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)
    other_class: list[str] = field(default_factory=list)


def measure(trained: Predictor, export: Path, folder: Path) -> Gaps:
    import tensorflow as tf

    from kerastrain.pipeline.evaluation import evaluation_batches
    from kerastrain.records.listing import image_files
    from kerastrain.serving.loader import Query, run_in_cpp

    files = list(image_files(folder))
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "images"
        for index, path in enumerate(files):  # The labels do not matter.
            (source / str(index % 2)).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, source / str(index % 2) / f"{index}{path.suffix}")
        data = kerastrain.convert(source, Path(scratch) / "shards", val_fraction=0, on_error="skip")
        batches = evaluation_batches(data, "train", trained.preprocessing, 16)
        evaluated = np.concatenate([tf.nn.softmax(trained.keras_model(images)) for images, _, _ in batches])
        records = list(data.iter_records("train"))
    originals = [files[int(Path(record.filename).stem)] for record in records]
    requests = [
        Query("serving_default", {"image_bytes": np.array([path.read_bytes()], object)}) for path in originals
    ]
    gaps = Gaps()
    for path, record, expected, reply in zip(
        originals, records, evaluated, run_in_cpp(export, requests), strict=True
    ):
        name = path.relative_to(folder).as_posix()
        if reply.error:
            gaps.refused.append(name)
            continue
        (served,) = reply.outputs["probabilities"]
        lossy = record.format == "jpeg" and record.encoded != path.read_bytes()
        (gaps.recompressed if lossy else gaps.exact)[name] = float(np.abs(served - expected).max())
        if served.argmax() != expected.argmax():
            gaps.other_class.append(name)
    return gaps


def pretrained_model(source: str) -> Predictor:
    from kerastrain.config.model import ModelConfig
    from kerastrain.config.pipeline import Preprocessing
    from kerastrain.inference.predictor import Predictor
    from kerastrain.models.build import build_network
    from kerastrain.models.pretrained import describe_pretrained, load_pretrained
    from kerastrain.tasks import Classes, task_for

    settings = describe_pretrained(source).settings
    preprocessing = Preprocessing.pick(settings)
    network = build_network(ModelConfig.pick(settings), preprocessing.shape, 1000)
    load_pretrained(network, source)
    return Predictor(network, preprocessing, task_for(Classes(tuple(map(str, range(1000))))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument(
        "--pretrained", default="timm/resnet18.a1_in1k", help="weights with ImageNet's classes"
    )
    flags = parser.parse_args()
    kerastrain.load_tensorflow()
    from kerastrain.config.serving import ServingConfig
    from kerastrain.workflows.export import publish

    trained = pretrained_model(flags.pretrained)
    with tempfile.TemporaryDirectory() as scratch:
        export = publish(trained, ServingConfig(), Path(scratch)).path
        for folder in flags.folders:
            gaps = measure(trained, export, folder)
            close = [gap for gap in gaps.exact.values() if gap <= TOLERANCE]
            print(f"{folder}: {len(close)} within {TOLERANCE:g}, at most {max(close, default=0):.1e}")
            for name, gap in sorted(gaps.exact.items()):
                if gap > TOLERANCE:
                    print(f"  differs by {gap:.1e}: {name}")
            if gaps.recompressed:
                largest = max(gaps.recompressed.values())
                print(f"  {len(gaps.recompressed)} recompressed by conversion, at most {largest:.1e}")
            print(f"  refused: {', '.join(sorted(gaps.refused)) or 'none'}")
            print(f"  another class: {', '.join(sorted(gaps.other_class)) or 'none'}", flush=True)


if __name__ == "__main__":
    main()
