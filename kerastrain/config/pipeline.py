"""Settings that turn an image into the network's input."""

from dataclasses import dataclass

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
class AugmentConfig(Options):
    title = "Augmentation"

    color_jitter: float = option(
        0.0, "Scale brightness, contrast and saturation by 1 plus or minus up to this.", minimum=0, maximum=1
    )
    hue_jitter: float = option(
        0.0, "Turn the hue by up to this share of the colour wheel.", minimum=0, maximum=0.5
    )
    randaugment: int = option(
        0, "RandAugment operations per image, usually 2; 0 is off.", minimum=0, maximum=8
    )
    randaugment_magnitude: float = option(9.0, "Their strength, from 0 to 30.", minimum=0, maximum=30)
    cutout: int = option(0, "Side in pixels of a grey square put on every image; 0 is off.", minimum=0)
    erasing: float = option(0.0, "Chance of greying a random rectangle.", minimum=0, maximum=1)
    erasing_area: tuple[float, float] = option(
        (0.02, 0.33), "Least and most of the image that the rectangle covers.", above=0, maximum=1
    )
    mixup: float = option(0.0, "MixUp's alpha, such as 0.2: blend pairs of images; 0 is off.", minimum=0)
    cutmix: float = option(0.0, "CutMix's alpha, such as 1: swap a box within pairs; 0 is off.", minimum=0)
    mix_probability: float = option(
        1.0, "Chance that an image is mixed. With both kinds on, each takes half.", minimum=0, maximum=1
    )

    def check(self) -> None:
        least, most = self.erasing_area
        if least > most:
            raise InputError(f"--erasing_area={least},{most} is backwards. Give the smaller value first.")

    @property
    def active(self) -> bool:
        """Whether `augment` changes anything."""
        return any((self.color_jitter, self.hue_jitter, self.randaugment, self.cutout, self.erasing))

    @property
    def mixes(self) -> bool:
        """Whether `mix` changes anything."""
        return bool((self.mixup or self.cutmix) and self.mix_probability)


@dataclass(frozen=True, kw_only=True)
class InputConfig(Options):
    """All that shapes a training batch."""

    preprocessing: Preprocessing = Preprocessing()
    crop: CropConfig = CropConfig()
    augment: AugmentConfig = AugmentConfig()
