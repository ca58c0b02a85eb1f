"""Settings for publishing a model."""

import re
from dataclasses import dataclass
from pathlib import Path

from kerastrain import storage
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.errors import InputError, require_extra, suggest

NAMED_CHECKPOINTS = ("auto", "best", "last")
# TensorFlow Serving reads a version as an int64.
_LAST_VERSION = 2**63 - 1
# Serving's REST routes end the name at "/" or ":", and its Docker image makes a folder name of it.
_UNSERVABLE_NAME = re.compile(r"[/:\x00-\x1f\x7f\ud800-\udfff]|^\.{0,2}$")


@dataclass(frozen=True)
class FileFormat:
    file_name: str
    implementation: str  # "module:Class" under kerastrain.serving.formats
    extra: str
    modules: tuple[str, ...]  # those that the extra installs, the runtime first


SAVED_MODEL = "saved_model"
FILE_FORMATS = {
    "onnx": FileFormat("model.onnx", "onnx_file:OnnxFile", "onnx", ("onnxruntime", "onnx", "tf2onnx")),
    "litert": FileFormat("model.tflite", "litert_file:LiteRtFile", "litert", ("ai_edge_litert",)),
    "mediapipe": FileFormat("model.tflite", "mediapipe_file:MediaPipeFile", "litert", ("ai_edge_litert",)),
}
FORMATS = (SAVED_MODEL, *FILE_FORMATS)
FORMAT_BY_SUFFIX = {Path(x.file_name).suffix: name for name, x in reversed(FILE_FORMATS.items())}


@dataclass(frozen=True, kw_only=True)
class ServingConfig(Options):
    title = "Export"

    export_dir: Path | None = option(
        None, "Folder of the numbered versions. By default, export/ in the run.", in_store=True
    )
    export_format: tuple[str, ...] = option(
        (SAVED_MODEL,), "What to publish: any of these, with commas between.", choices=FORMATS
    )
    quantize: str = option(
        "none",
        "Store a model file's weights in 16 bits, which halves it, or in 8.",
        choices=("none", "float16", "int8"),
    )
    max_accuracy_drop: float = option(
        1.0,
        "With --quantize: the most points of accuracy (or of the task's score) that it may lose.",
        minimum=0,
    )
    model_name: str | None = option(
        None, "Name to serve the model under. By default, the export folder's earlier name, else the run's."
    )
    model_version: int | None = option(
        None, "Version number, which must be unused. By default, the next.", minimum=1, maximum=_LAST_VERSION
    )
    force: bool = option(
        False, "Publish even over a version whose classes or task would be lost, or beyond the run's budget."
    )
    checkpoint: str = option(
        "auto", "Weights to export: best, last, a step, a path, or auto (best if validated, else last)."
    )
    inference_channels_first: bool = option(False, "Make the `inference` signature take [N, C, H, W].")
    inference_batch_size: int | None = option(
        None, "Fix the batch size of the `inference` signature. By default, any.", minimum=1
    )
    serving_max_pixels: int = option(
        64_000_000,
        "The export refuses an image with more pixels than this, before decoding it.",
        minimum=1,
        maximum=2**29,
    )

    def check(self) -> None:
        object.__setattr__(self, "export_format", tuple(x for x in FORMATS if x in self.export_format))
        if not self.export_format:
            raise InputError(f"--export_format is empty. Name one or more of {', '.join(FORMATS)}.")
        if self.quantize != "none" and self.export_format == (SAVED_MODEL,):
            raise InputError(
                f"--quantize={self.quantize} applies to model files, and a SavedModel stays float32. "
                "Add --export_format=onnx or --export_format=litert, or use --quantize=none."
            )
        if self.model_name is not None and _UNSERVABLE_NAME.search(self.model_name):
            raise InputError(
                f"--model_name={self.model_name!r} cannot be part of a TensorFlow Serving address. "
                "Use a name without '/', ':' or control characters, such as my_model."
            )

    def shaping_flags(self, format_name: str) -> dict[str, object]:
        """Returns the flags that decide what is published in one format."""
        names = ["inference_channels_first", "inference_batch_size", "serving_max_pixels"]
        if format_name != SAVED_MODEL:
            names = ["quantize"] if self.quantize == "none" else ["quantize", "max_accuracy_drop"]
        return {"export_format": format_name} | {name: getattr(self, name) for name in names}

    def require_paths(self) -> None:
        super().require_paths()
        for name in FILE_FORMATS.keys() & self.export_format:
            require_extra(f"--export_format={name}", FILE_FORMATS[name].extra, *FILE_FORMATS[name].modules)
        if self.export_dir is not None:
            storage.require_writable("export_dir", self.export_dir)
        if self.checkpoint in NAMED_CHECKPOINTS or self.checkpoint.isdecimal():
            return
        path = storage.Location.of(self.checkpoint)
        if len(path.parts) <= 1 and not (self.checkpoint and path.exists()):
            raise InputError(
                f"--checkpoint must be auto, best, last, a step or a path, not {self.checkpoint!r}."
                + suggest(self.checkpoint, NAMED_CHECKPOINTS)
            )
        storage.require_path("checkpoint", path)


@dataclass(frozen=True, kw_only=True)
class ExportConfig(Options):
    run_dir: Path = option(REQUIRED, "The run to export.", exists=True)
    serving: ServingConfig = ServingConfig()
