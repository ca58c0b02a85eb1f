"""Compares a version's ONNX and LiteRT files with its SavedModel, on real images.

python benchmarks/format_parity.py runs/flowers/export/1 PHOTOS
"""

import argparse
from pathlib import Path

import numpy as np

import kerastrain

_SAMPLE = 20  # images that each file gets through `predict`


def compare(version: Path, files: list[Path]) -> None:
    from kerastrain.config.serving import FILE_FORMATS
    from kerastrain.inference.images import read_pixels
    from kerastrain.serving.formats.model_file import file_type

    saved = kerastrain.load(version)
    expected, step = saved.predict(files), max(1, len(files) // _SAMPLE)
    for name in ("onnx", "litert"):
        path = version.parent / name / version.name / FILE_FORMATS[name].file_name
        gaps = (
            kerastrain.load(path).predict(files[::step])["probabilities"] - expected["probabilities"][::step]
        )
        print(f"{name}, as `predict` runs it, on {len(gaps)} images: within {np.abs(gaps).max():.1e}")
        model = file_type(name)(path.read_bytes(), saved.preprocessing)
        if model.resizes:
            rows = [model.run(read_pixels(file, saved.pixel_range)[None]) for file in files]
            ids, scores = (np.concatenate([x[key] for x in rows]) for key in ("class_id", "probabilities"))
            same, gap = (ids == expected["class_id"]).sum(), np.abs(scores - expected["probabilities"]).max()
            print(f"{name}, from {len(files)} originals: the same class for {same}, within {gap:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=Path, help="a SavedModel that was exported in all three formats")
    parser.add_argument("photos", type=Path, help="a folder with JPEGs at any depth")
    flags = parser.parse_args()
    kerastrain.load_tensorflow()
    compare(flags.version.resolve(), sorted(flags.photos.rglob("*.jpg")))


if __name__ == "__main__":
    main()
