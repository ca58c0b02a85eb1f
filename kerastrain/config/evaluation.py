"""Settings for scoring, comparing and using a trained model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from kerastrain import storage
from kerastrain.config.data import CLUSTER_HELP, ConversionConfig, require_source
from kerastrain.config.model import DEFAULT_WEIGHTS, ModelConfig
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError

PREDICTION_SUFFIXES = (".csv", ".jsonl")


@dataclass(frozen=True, kw_only=True)
class PredictorConfig(Options):
    title = "Model"

    run_dir: Path | None = option(None, "The run whose checkpoint to use.", exists=True)
    checkpoint: str = option(
        "auto", "The run's weights: best, last, a step, a path, or auto (best if validated, else last)."
    )
    export_dir: Path | None = option(
        None,
        "Use this export instead, in any format: one version, or a folder of versions for its newest.",
        in_store=True,
    )
    batch_size: int | None = option(None, "Images per call. By default, from the image size.", minimum=1)

    def check(self) -> None:
        if self.run_dir is None and self.export_dir is None:
            raise InputError("--run_dir or --export_dir is required: name a training run or an export.")
        if self.export_dir is not None and self.checkpoint != "auto":
            raise InputError(
                "--checkpoint picks a run's weights, but an export has only its own. "
                "Drop --checkpoint or --export_dir."
            )

    def require_paths(self) -> None:
        super().require_paths()
        if self.export_dir is not None:
            storage.require_path("export_dir", self.export_dir, fetch=False)  # Only one version is needed.
        ServingConfig(checkpoint=self.checkpoint).require_paths()


@dataclass(frozen=True, kw_only=True)
class EvalConfig(Options):
    data: str | None = option(None, "Shards, or any source that `convert` reads. By default, the run's data.")
    split: str = option(
        "auto",
        "The examples to score. `auto` takes test, else validation, and all of a source that has no splits.",
        choices=("auto", "train", "validation", "test", "all"),
    )
    unknown_classes: str = option(
        "fail", "What to do about images of classes that the model lacks.", choices=("fail", "skip")
    )
    output: Path | None = option(
        None, "Folder for the results. By default, evaluations/<data set>-<split> in the run.", in_store=True
    )
    predictor: PredictorConfig = PredictorConfig(run_dir=Path())
    conversion: ConversionConfig = ConversionConfig()

    def require_paths(self) -> None:
        super().require_paths()
        if self.data is not None:
            require_source("data", self.data)
        if self.output is not None:
            storage.require_writable("output", self.output)


@dataclass(frozen=True, kw_only=True)
class CompareConfig(Options):
    runs: tuple[Path, ...] = option(
        REQUIRED, "Run folders, or folders that `eval` wrote. The first is the baseline.", exists=True
    )

    def check(self) -> None:
        if not self.runs:
            raise InputError("Name the runs to compare: kerastrain compare RUN RUN...")


@dataclass(frozen=True, kw_only=True)
class FilesConfig(Options):
    """What `predict` and `embed` share: image files in, and one file out."""

    suffixes: ClassVar[tuple[str, ...]]

    input: tuple[Path, ...] = option(
        REQUIRED, "Image files, folders of them, or tables and lists that name them.", exists=True
    )
    image_dir: Path | None = option(
        None, "The folder that holds the images that a table or list names.", exists=True
    )
    output: Path | None = option(None, "The file to write.")
    overwrite: bool = option(False, "Replace --output if it exists.")
    cluster: str | None = option(None, CLUSTER_HELP)

    def check(self) -> None:
        if not self.input:
            raise InputError("--input is required: name image files, folders or lists of files.")
        if self.output is not None and self.output.suffix.lower() not in self.suffixes:
            endings = " or ".join(self.suffixes)
            raise InputError(f"--output: {self.output} must end in {endings}, which sets the format.")

    def require_paths(self) -> None:
        super().require_paths()
        self.require_free_output()
        if self.output is not None:
            storage.require_writable("output", self.output.parent)

    def require_free_output(self) -> None:
        if self.output is None or not os.path.lexists(self.output):
            return
        if self.output.is_dir():
            raise InputError(
                f"--output: {self.output} is a folder. Name a {' or '.join(self.suffixes)} file."
            )
        if not self.overwrite:
            raise InputError(f"--output: {self.output} exists. Name another file, or add --overwrite.")


@dataclass(frozen=True, kw_only=True)
class PredictConfig(FilesConfig):
    suffixes = PREDICTION_SUFFIXES

    output: Path | None = option(None, "A .csv or .jsonl file. By default, the answers are printed.")
    explain: Path | None = option(
        None, "A folder for a heat map of each image: the places that spoke for the answer. Needs --run_dir."
    )
    overwrite: bool = option(False, "Replace --output and the heat maps if they exist.")
    top_k: int = option(3, "Classes to give for each image, most probable first.", minimum=1)
    predictor: PredictorConfig = PredictorConfig(run_dir=Path())

    def check(self) -> None:
        super().check()
        if self.explain is not None and self.predictor.export_dir is not None:
            raise InputError(
                "--explain needs the network's layers, which an export lacks. Give its run as --run_dir, "
                "in place of --export_dir."
            )

    def require_paths(self) -> None:
        super().require_paths()
        if self.explain is not None:
            storage.require_writable("explain", self.explain)


@dataclass(frozen=True, kw_only=True)
class EmbedConfig(FilesConfig):
    suffixes = (".npz",)

    output: Path | None = option(
        None, "The .npz file for `filenames` and `embeddings`. The command needs it."
    )
    run_dir: Path | None = option(None, "Use this run's backbone and preprocessing.", exists=True)
    pretrained: str | None = option(
        None, f"Else these weights, as for `train`, on the whole picture. By default {DEFAULT_WEIGHTS}."
    )
    image_size: int | None = option(None, "With --pretrained: the input's side.", minimum=1, maximum=4096)

    def check(self) -> None:
        super().check()
        for flag in ("pretrained", "image_size"):
            if self.run_dir is not None and getattr(self, flag) is not None:
                raise InputError(f"--run_dir brings its own weights and size. Drop it, or drop --{flag}.")

    def require_paths(self) -> None:
        super().require_paths()
        ModelConfig(pretrained=self.pretrained).require_paths()
