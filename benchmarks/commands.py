"""Times every command, from the process's start, on a small and a large input.

python -m benchmarks.commands SMALL LARGE

Each is a folder with a folder for each class. The cache starts empty, so `train` computes the features, and
`audit` and `label` find them there.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import processor_seconds

_ONE = "{photo} --export_dir=models"
COMMANDS = {
    "--help": "--help",
    "convert": "convert --input={data} --output=shards",
    "inspect": "inspect --data=shards --output=look",
    "train": "train --data={data} --run_dir=run",
    "train, finished": "train --run_dir=run",
    "train, a new threshold": "train --run_dir=run --target_precision=0.97",
    "audit": "audit --data={data} --output=audit",
    "label": "label --input={data} --output=label",
    "embed": "embed --input={data} --output=features.npz",
    "eval": "eval --run_dir=run --output=scores",
    "compare": "compare run run",
    "export": "export --run_dir=run --export_dir=models",
    "export, ONNX": "export --run_dir=run --export_dir=models --export_format=onnx",
    "export, LiteRT": "export --run_dir=run --export_dir=models --export_format=litert",
    "predict, every image": "predict {data} --run_dir=run --output=answers.csv",
    "predict one, run": "predict {photo} --run_dir=run",
    "predict one, SavedModel": f"predict {_ONE}",
    "predict one, ONNX": f"predict {_ONE}/onnx",
    "predict one, LiteRT": f"predict {_ONE}/litert",
}


def seconds(arguments: list[str], folder: str) -> str:
    variables = os.environ | {"KERASTRAIN_CACHE": str(Path(folder, "cache"))}
    clock, processor = time.perf_counter(), processor_seconds()
    command = [str(Path(sys.executable).with_name("kerastrain")), *arguments]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return f"{time.perf_counter() - clock:6.1f} s ({processor_seconds() - processor:5.1f})"


def main(sources: list[Path]) -> None:
    print("Seconds on the clock, and of the processor:", *sources)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for name, command in COMMANDS.items():
            figures = []
            for data, folder in zip(sources, (small, large), strict=False):
                photo = min(path for path in data.rglob("*") if path.suffix in (".jpg", ".png"))
                figures.append(
                    seconds([part.format(data=data, photo=photo) for part in command.split()], folder)
                )
            print(f"{name:<26}", *figures, flush=True)


if __name__ == "__main__":
    main([Path(source).resolve() for source in sys.argv[1:]])
