"""Fine-tuning from Python: first the head alone, then every layer, gently.

python examples/finetune.py PHOTOS runs/photos
"""

import argparse
from pathlib import Path

import kerastrain


def finetune(photos: Path, runs: Path, pretrained: str, epochs: int) -> Path | None:
    head = kerastrain.train(photos, runs / "head", pretrained=pretrained, freeze="backbone", export=False)
    print(f"The head alone: {head.accuracy:.1%}")

    whole = kerastrain.train(
        photos, runs / "whole", pretrained=head.run_dir, epochs=epochs, learning_rate=1e-3
    )
    print(f"Every layer: {whole.accuracy:.1%}; exported to {whole.export_path}")
    return whole.export_path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with one folder of images for each class")
    parser.add_argument("runs", type=Path, help="where to put the two runs")
    parser.add_argument("--pretrained", default="timm/resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=3)
    finetune(**vars(parser.parse_args()))
