"""Settings of `label`."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain import storage
from kerastrain.config.model import DEFAULT_WEIGHTS, ModelConfig
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.errors import InputError


@dataclass(frozen=True, kw_only=True)
class LabelConfig(Options):
    input: Path = option(
        REQUIRED, "The folder of pictures. Its subfolders are not read as labels.", exists=True
    )
    output: Path = option(Path("label"), "Folder for next.csv and label.html.")
    count: int = option(50, "How many pictures to offer.", minimum=1, maximum=1000)
    labels: Path | None = option(
        None, "The labels so far, as the page saves them. By default, labels.csv in --output.", exists=True
    )
    classes: tuple[str, ...] = option(
        (), "Names to suggest from, before there are labels. This downloads SigLIP 2 (1.5 GB)."
    )
    pretrained: str = option(DEFAULT_WEIGHTS, "The weights that describe the pictures, as for `embed`.")
    seed: int = option(0, "Seed of the random share.", minimum=0)

    def check(self) -> None:
        if len(set(self.classes)) == 1:
            raise InputError("--classes needs two names or more, with commas between: --classes=cat,dog.")

    def require_paths(self) -> None:
        super().require_paths()
        if not self.input.is_dir():
            raise InputError(
                f"--input: {self.input} is not a folder. Name the folder that holds the pictures."
            )
        ModelConfig(pretrained=self.pretrained).require_paths()
        storage.require_writable("output", self.output)
