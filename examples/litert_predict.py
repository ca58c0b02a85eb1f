"""Classifies image files with an exported LiteRT model. Needs ai-edge-litert and Pillow, and no TensorFlow.

python examples/litert_predict.py runs/flowers/export/litert/1/model.tflite photo.jpg
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps


def read_image(path: Path) -> Image.Image:
    """Upright and over white, as in training."""
    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")) or re.search(";16[BLN]", str(image.tile)):
            raise SystemExit(f"{path} has more than 8 bits. Scale it to 0..255 as training did.")
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def fit(image: Image.Image, settings: dict[str, Any]) -> np.ndarray:
    """Resizes as evaluation did; port this to your app. The model normalises the pixels itself."""
    size = np.broadcast_to(settings["image_size"], 2)[::-1]  # width and height, as Pillow counts
    sides, fill = np.array(image.size), np.round(np.multiply(settings["mean"], 255)).clip(0, 255)
    if settings["resize"] == "crop":
        cover = (size / settings["crop_fraction"]).astype(int)
        scaled = np.maximum(sides * cover[0] // sides[0], sides * cover[1] // sides[1])
    elif settings["resize"] == "pad":
        scaled = np.maximum(np.round((sides[:, None] * size / sides).min(1)), 1).astype(int)
    else:
        scaled = size
    mode = "RGB" if settings["channels"] == 3 else "L"
    resized = image.resize(scaled.tolist(), Image.Resampling[settings["interpolation"].upper()]).convert(mode)
    canvas = Image.new(mode, size.tolist(), tuple(np.resize(fill, len(mode)).astype(int).tolist()))
    canvas.paste(resized, np.round((size - scaled) / 2).astype(int).tolist())
    return np.atleast_3d(np.asarray(canvas))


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
    about = json.loads(flags.model.with_name("provenance.json").read_text(encoding="utf-8"))
    run = Interpreter(str(flags.model)).get_signature_runner()
    for path in flags.images:
        outputs = run(pixels=fit(read_image(path), about["preprocessing"])[None])
        print(json.dumps({"file": str(path), **in_words(outputs, about["classes"])}))


if __name__ == "__main__":
    main()
