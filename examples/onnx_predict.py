"""Classifies image files with an exported ONNX model. Needs onnxruntime, NumPy and Pillow, and no TensorFlow.

python examples/onnx_predict.py runs/flowers/export/onnx/1/model.onnx photo.jpg
"""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps


def read_pixels(path: Path) -> np.ndarray:
    """Upright and over white, as in training. The model resizes and normalises them itself."""
    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")) or re.search(";16[BLN]", str(image.tile)):
            raise SystemExit(f"{path} has more than 8 bits. Scale it to 0..255 as training did.")
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB"))


def in_words(outputs: dict[str, np.ndarray], classes: list[str]) -> dict[str, Any]:
    """The first image's verdict, numbers, tags or class."""
    if "anomalous" in outputs:
        return {key: outputs[key][0].item() for key in ("anomaly_score", "anomalous")}
    if "value" in outputs:
        given = {"values": "value"} | {key: key for key in ("low", "high") if key in outputs}
        return {
            word: dict(zip(classes, outputs[key][0].tolist(), strict=True)) for word, key in given.items()
        }
    if "selected" in outputs:
        return {"tags": [classes[tag] for tag in np.flatnonzero(outputs["selected"][0])]}
    best = outputs["class_id"][0]
    return {"class_name": classes[best], "probability": float(outputs["probabilities"][0, best])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", nargs="+", type=Path)
    flags = parser.parse_args()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read when the runtime is imported.
    import onnxruntime

    session = onnxruntime.InferenceSession(flags.model, providers=["CPUExecutionProvider"])
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    names = [output.name for output in session.get_outputs()]
    for path in flags.images:
        outputs = dict(zip(names, session.run(names, {"pixels": read_pixels(path)[None]}), strict=True))
        print(json.dumps({"file": str(path), **in_words(outputs, classes)}))


if __name__ == "__main__":
    main()
