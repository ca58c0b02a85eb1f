"""Classifies image files with MediaPipe's ImageClassifier. Needs only the mediapipe package.

python examples/mediapipe_predict.py runs/flowers/export/mediapipe/1/model.tflite photo.jpg
"""

import argparse
import json
import re
from pathlib import Path

import mediapipe
import numpy as np
from PIL import Image, ImageOps


def read_image(path: Path) -> Image.Image:
    """Upright and over white, as in training."""
    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")) or re.search(";16[BLN]", str(image.tile)):
            raise SystemExit(f"{path} has more than 8 bits. Scale it to 0..255 as training did.")
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", nargs="+", type=Path)
    flags = parser.parse_args()
    settings = json.loads(flags.model.with_name("provenance.json").read_bytes())["preprocessing"]
    size = np.broadcast_to(settings["image_size"], 2)[::-1].tolist()
    with mediapipe.tasks.vision.ImageClassifier.create_from_model_path(str(flags.model)) as classifier:
        for path in flags.images:
            # Shrunk here, with the filter that training had.
            pixels = np.array(
                read_image(path).resize(size, Image.Resampling[settings["interpolation"].upper()])
            )
            result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels))
            best = result.classifications[0].categories[0]
            print(
                json.dumps({"file": str(path), "class_name": best.category_name, "probability": best.score})
            )


if __name__ == "__main__":
    main()
