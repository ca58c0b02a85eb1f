"""Run by an interpreter that has timm: NAME FILES.json OUTPUT.npz. Writes timm's answers."""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

name, files, output = sys.argv[1:]
model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
inputs = torch.stack(
    [transform(Image.open(file).convert("RGB")) for file in json.loads(Path(files).read_text())]
)
with torch.inference_mode():
    logits = torch.cat([model(batch) for batch in inputs.split(16)])
np.savez(output, inputs=inputs[:8].permute(0, 2, 3, 1).numpy(), logits=logits.numpy())
