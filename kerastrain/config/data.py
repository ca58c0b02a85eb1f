"""Settings for reading a source of labelled images."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.options import REQUIRED, Options, option, require_path

# `sample` ships with the package; the others are downloaded.
NAMED_SOURCES = ("sample", "mnist", "fashion_mnist", "cifar10", "cifar100")


def require_source(flag: str, source: str) -> None:
    if source not in NAMED_SOURCES:
        require_path(flag, Path(source).expanduser())


@dataclass(frozen=True, kw_only=True)
class ConversionConfig(Options):
    title = "Conversion"

    num_shards: int | None = option(None, "Training shards. By default, from the data's size.", minimum=1)
    val_fraction: float = option(
        0.1, "Share of the training images held out when there is no validation split.", minimum=0, below=1
    )
    split_seed: int = option(0, "Seed of the validation split and of the order in the shards.", minimum=0)
    max_side: int | None = option(None, "Shrink images whose longer side is above this.", minimum=1)
    on_error: str = option("fail", "What to do about unreadable images.", choices=("fail", "skip"))


@dataclass(frozen=True, kw_only=True)
class ConvertConfig(Options):
    input: str = option(REQUIRED, "The images: a folder, archive, table, record files or a data set's name.")
    output: Path = option(REQUIRED, "The data set folder to create.")
    conversion: ConversionConfig = ConversionConfig()

    def require_paths(self) -> None:
        require_source("input", self.input)
        super().require_paths()
