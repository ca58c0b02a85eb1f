"""Settings of `inspect`."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain import storage
from kerastrain.config.data import ConversionConfig, require_source
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.config.pipeline import InputConfig


@dataclass(frozen=True, kw_only=True)
class InspectConfig(Options):
    data: str = option(REQUIRED, "A data set folder, or anything that `convert` reads.")
    output: Path | None = option(None, "Folder for the pictures and lists. By default, in the cache.")
    sheet_images: int = option(64, "Images on each contact sheet.", minimum=1, maximum=1024)
    seed: int = option(0, "Seed of the augmented images.", minimum=0)
    conversion: ConversionConfig = ConversionConfig()
    input: InputConfig = InputConfig()

    def require_paths(self) -> None:
        require_source("data", self.data)
        super().require_paths()
        if self.output is not None:
            storage.require_writable("output", self.output)
