"""Classifies image files with MediaPipe's ImageClassifier. Needs only the mediapipe package.

python examples/mediapipe_predict.py runs/flowers/export/mediapipe/1/model.tflite photo.jpg
"""

import argparse
import json
from pathlib import Path

import mediapipe
import numpy as np
from PIL import Image, ImageOps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", nargs="+", type=Path)
    flags = parser.parse_args()
    settings = json.loads(flags.model.with_name("provenance.json").read_bytes())["preprocessing"]
    size = np.broadcast_to(settings["image_size"], 2)[::-1].tolist()
    with mediapipe.tasks.vision.ImageClassifier.create_from_model_path(str(flags.model)) as classifier:
        for path in flags.images:
            # MediaPipe would shrink the photo itself, but without the antialiasing that training had.
            upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            pixels = np.array(upright.resize(size, Image.Resampling[settings["interpolation"].upper()]))
            result = classifier.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels))
            best = result.classifications[0].categories[0]
            print(
                json.dumps({"file": str(path), "class_name": best.category_name, "probability": best.score})
            )


if __name__ == "__main__":
    main()
