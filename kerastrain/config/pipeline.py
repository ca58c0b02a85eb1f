"""Settings that turn an image into the network's input."""

from dataclasses import dataclass

from kerastrain.config.augment import AugmentConfig
from kerastrain.config.options import Options, option
from kerastrain.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Options):
    """Shared by evaluation and the export."""

    title = "Preprocessing"

    image_size: int = option(224, "Side of the network's square input.", minimum=1, maximum=4096, auto=True)
    channels: int = option(3, "1 for grey, 3 for colour.", auto=True)
    mean: tuple[float, ...] = option((0.0,), "Subtracted after scaling to 0..1; 1 or 3 values.", auto=True)
    std: tuple[float, ...] = option((1.0,), "Divides after the mean; 1 or 3 values.", above=0, auto=True)
    resize: str = option(
        "crop", "Take a central square, or squash the whole image.", choices=("crop", "squash")
    )
    crop_fraction: float = option(
        1.0, "Side of the central square, as a share of the shorter side.", minimum=0.1, maximum=1, auto=True
    )
    interpolation: str = option("bilinear", "Resize filter.", choices=("bilinear", "bicubic"), auto=True)

    def check(self) -> None:
        if self.channels not in (1, 3):
            raise InputError(f"--channels must be 1 or 3, not {self.channels}.")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels):
                raise InputError(
                    f"--{name} has {len(values)} values for {self.channels} channel(s). "
                    "Give one value, or one per channel, or change --channels."
                )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.image_size, self.image_size, self.channels


@dataclass(frozen=True, kw_only=True)
class CropConfig(Options):
    title = "Random crop and flip"

    crop: str = option(
        "none",
        "Pad and crop at a random offset, or take a random resized crop.",
        choices=("none", "pad", "resized"),
        auto=True,
    )
    crop_padding: int = option(4, "With --crop=pad: pixels added on each side.", minimum=0, auto=True)
    padding_mode: str = option("zeros", "With --crop=pad: the fill.", choices=("zeros", "reflect"), auto=True)
    crop_area: tuple[float, float] = option(
        (0.08, 1.0), "With --crop=resized: least and most of the area kept.", above=0, maximum=1, auto=True
    )
    crop_aspect: tuple[float, float] = option(
        (0.75, 4 / 3), "With --crop=resized: least and most width over height.", above=0
    )
    flip: str = option(
        "none",
        "Horizontal flip. `alternate` shows each image the other way round every epoch.",
        choices=("none", "random", "alternate"),
        auto=True,
    )

    def check(self) -> None:
        for name, (least, most) in (("crop_area", self.crop_area), ("crop_aspect", self.crop_aspect)):
            if least > most:
                raise InputError(f"--{name}={least},{most} is backwards. Give the smaller value first.")


@dataclass(frozen=True, kw_only=True)
class InputConfig(Options):
    """All that shapes a training batch."""

    preprocessing: Preprocessing = Preprocessing()
    crop: CropConfig = CropConfig()
    augment: AugmentConfig = AugmentConfig()
