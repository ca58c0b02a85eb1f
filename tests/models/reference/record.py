"""Records what transformers and timm answer. Run it with an interpreter that has PyTorch and both.

python record.py                      rewrites the .json files here, from tiny networks with seeded weights
python record.py FOLDER OUTPUT.json   records a downloaded transformers model, for the slow tests
"""

import json
import sys
import tempfile
from pathlib import Path

import seeded
import torch
import transformers
from safetensors.torch import load_file, save_file

VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4, "image_size": 20}
SIZES = [(20, 20), (12, 32)]  # the published size, and one that shrinks one axis and stretches the other


def answers(model, sizes):
    """For each size, the logits; for DINOv2 and SigLIP, which have no head, the features."""

    def answer(x):
        if not isinstance(model, transformers.PreTrainedModel):
            return model(x)
        if model.config.model_type == "siglip":
            pooled = model.vision_model(x, interpolate_pos_encoding=True).pooler_output
            return torch.nn.functional.normalize(pooled)
        if model.config.model_type == "dinov2":
            tokens = model(x).last_hidden_state
            return torch.nn.functional.normalize(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
        return model(
            x, **{"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
        ).logits

    with torch.inference_mode():
        batches = [torch.from_numpy(seeded.images(*size)).permute(0, 3, 1, 2) for size in sizes]
        values = [answer(batch).double().round(decimals=6).tolist() for batch in batches]
    return [{"size": size, "values": found} for size, found in zip(sizes, values, strict=True)]


def seeded_tensors(shapes):
    return {name: torch.from_numpy(seeded.tensor(name, shape)) for name, shape in shapes.items()}


def stored_shapes(tensors):
    return {name: list(x.shape) for name, x in tensors.items() if not name.endswith("num_batches_tracked")}


def from_transformers(kind, config, sizes):
    """Goes through a saved folder, because the names in a file are not always those in memory."""
    with tempfile.TemporaryDirectory() as folder:
        kind(config).save_pretrained(folder)
        path = Path(folder, "model.safetensors")
        shapes = stored_shapes(load_file(path))
        save_file(seeded_tensors(shapes), path, {"format": "pt"})
        found = answers(kind.from_pretrained(folder).eval(), sizes)
        saved = json.loads(Path(folder, "config.json").read_text())
    return {
        "by": f"transformers {transformers.__version__}",
        "config": saved,
        "shapes": shapes,
        "answers": found,
    }


def from_timm(name, sizes):
    import timm

    options = {"dynamic_img_size": True} if name.startswith("vit") else {}
    model = timm.create_model(name, num_classes=5, **options).eval()
    shapes = stored_shapes(model.state_dict())
    model.load_state_dict(seeded_tensors(shapes))
    kept = ("input_size", "mean", "std", "interpolation", "crop_pct", "crop_mode")
    config = {"architecture": name, "pretrained_cfg": {key: model.pretrained_cfg[key] for key in kept}}
    return {
        "by": f"timm {timm.__version__}",
        "config": config,
        "shapes": shapes,
        "answers": answers(model, sizes),
    }


def record_tiny_networks():
    resnet = {"depths": [2] * 4, "layer_type": "basic", "hidden_sizes": [64, 128, 256, 512], "num_labels": 5}
    vit = {**VIT, "intermediate_size": 24, "num_labels": 5}
    towers = {"vision_config": vit, "text_config": {**vit, "vocab_size": 8, "max_position_embeddings": 4}}
    recordings = {
        "dinov2": from_transformers(transformers.Dinov2Model, transformers.Dinov2Config(**VIT), SIZES),
        "vit": from_transformers(
            transformers.ViTForImageClassification, transformers.ViTConfig(**vit), SIZES
        ),
        "resnet": from_transformers(
            transformers.ResNetForImageClassification, transformers.ResNetConfig(**resnet), [(40, 33)]
        ),
        "timm_vit": from_timm("vit_tiny_patch16_224", [(48, 256)]),
        "siglip": from_transformers(transformers.SiglipModel, transformers.SiglipConfig(**towers), SIZES),
        "timm_mobilenet": from_timm("mobilenetv3_small_100", [(64, 45)]),
    }
    for name, recording in recordings.items():
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(recording) + "\n")


def record_download(folder, output):
    headless = transformers.AutoConfig.from_pretrained(folder).model_type in ("dinov2", "siglip")
    kind = transformers.AutoModel if headless else transformers.AutoModelForImageClassification
    Path(output).write_text(
        json.dumps(answers(kind.from_pretrained(folder).eval(), [(224, 224), (112, 224)]))
    )


if __name__ == "__main__":
    record_download(*sys.argv[1:]) if sys.argv[1:] else record_tiny_networks()
