"""Settings of the augmentations that follow the crop and flip."""

from dataclasses import dataclass

from kerastrain.config.options import Options, option
from kerastrain.errors import InputError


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
