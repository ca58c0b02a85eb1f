"""Settings of `audit`."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.data import ConversionConfig, require_source
from kerastrain.config.model import ModelConfig
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.errors import InputError


@dataclass(frozen=True, kw_only=True)
class AuditConfig(Options):
    data: str = option(REQUIRED, "A data set folder, or anything that `convert` reads.")
    output: Path = option(Path("audit"), "Folder for audit.csv and audit.html.")
    pretrained: str | None = option(
        None, "The weights that describe the images: a Hugging Face name, such a folder, or a run.", auto=True
    )
    model: str | None = option(None, "The network, for weights that do not say which it is.", auto=True)
    image_size: int | None = option(
        None,
        "The side at which the network sees them. Smaller is quicker.",
        minimum=1,
        maximum=4096,
        auto=True,
    )
    seed: int = option(0, "Seed of the folds.", minimum=0)
    conversion: ConversionConfig = ConversionConfig()

    def require_paths(self) -> None:
        require_source("data", self.data)
        self.network.require_paths()
        super().require_paths()

    def check(self) -> None:
        if self.pretrained and self.network.pretrained is None:
            raise InputError(
                "--pretrained=none leaves nothing to describe the images with. Drop it, or name a run."
            )

    @property
    def network(self) -> ModelConfig:
        return ModelConfig.pick(
            {name: value for name in ("pretrained", "model") if (value := getattr(self, name))}
        )
