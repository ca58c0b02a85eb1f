"""Settings of `inspect`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> "InspectConfig":
        config = super().pick(values)
        object.__setattr__(config, "_given", frozenset(values))
        return config

    @property
    def given(self) -> frozenset[str]:
        """The names of the flags that the user gave."""
        return getattr(self, "_given", frozenset())

    def given_input(self) -> dict[str, Any]:
        """The input settings that the user chose. The others are picked from the data, as `train` does."""
        defaults = InputConfig().values()
        return {
            name: value
            for name, value in self.input.values().items()
            if name in self.given or value != defaults[name]
        }

    def require_paths(self) -> None:
        require_source("data", self.data)
        super().require_paths()
        if self.output is not None:
            storage.require_writable("output", self.output)
