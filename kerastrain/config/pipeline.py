"""Settings that turn an image into the network's input."""

from dataclasses import dataclass

from kerastrain.config.options import Options, option
from kerastrain.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Options):
    """How any image is resized and scaled. Training, evaluation and the export share these settings."""

    title = "Preprocessing"

    image_size: int | tuple[int, int] = option(
        224, "The network's input: the side of a square, or HEIGHT,WIDTH.", minimum=1, maximum=4096, auto=True
    )
    channels: int = option(3, "1 for grey, 3 for colour.", auto=True)
    mean: tuple[float, ...] = option((0.0,), "Subtracted after scaling to 0..1; 1 or 3 values.", auto=True)
    std: tuple[float, ...] = option((1.0,), "Divides after the mean; 1 or 3 values.", above=0, auto=True)
    resize: str = option(
        "crop",
        "For an image of another shape: take its centre, squash it, or fit all of it and pad the rest.",
        choices=("crop", "squash", "pad"),
        auto=True,
    )
    crop_fraction: float = option(
        1.0,
        "With --resize=crop: the centre's side, as a share of the largest that fits.",
        minimum=0.1,
        maximum=1,
        auto=True,
    )
    interpolation: str = option("bilinear", "Resize filter.", choices=("bilinear", "bicubic"), auto=True)

    def check(self) -> None:
        if self.size[0] == self.size[1]:  # One spelling, so that 64,64 resumes a run of 64.
            object.__setattr__(self, "image_size", self.size[0])
        if self.channels not in (1, 3):
            raise InputError(f"--channels must be 1 or 3, not {self.channels}.")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels):
                raise InputError(
                    f"--{name} has {len(values)} values for {self.channels} channel(s). "
                    "Give one value, or one per channel, or change --channels."
                )

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the network's input."""
        return self.image_size if isinstance(self.image_size, tuple) else (self.image_size, self.image_size)

    @property
    def shape(self) -> tuple[int, int, int]:
        return *self.size, self.channels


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
        (0.75, 4 / 3),
        "With --crop=resized: least and most width over height, relative to the input's.",
        above=0,
    )
    flip: str = option(
        "none",
        "`random` mirrors left to right, and `alternate` does so every other epoch. `vertical` flips top to "
        "bottom at random, and `both` flips each way at random.",
        choices=("none", "random", "alternate", "vertical", "both"),
        auto=True,
    )
    turns: bool = option(
        False, "Turn each image by a random multiple of 90 degrees, or of 180 if the input is not square."
    )

    def check(self) -> None:
        for name, (least, most) in (("crop_area", self.crop_area), ("crop_aspect", self.crop_aspect)):
            if least > most:
                raise InputError(f"--{name}={least},{most} is backwards. Give the smaller value first.")

    @property
    def mirrors(self) -> bool:
        """Whether some images are flipped left to right."""
        return self.flip in ("random", "alternate", "both")

    @property
    def active(self) -> bool:
        """Whether any image is cropped, flipped or turned."""
        return self.crop != "none" or self.flip != "none" or self.turns


# In the order of use: a function of kerastrain.pipeline.augment, and the flags that switch it on.
AUGMENTATIONS = {
    "randaugment": ("randaugment",),
    "jitter_color": ("color_jitter", "hue_jitter"),
    "cut_out": ("cutout",),
    "erase": ("erasing",),
}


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
    def chosen(self) -> list[str]:
        """The names in `AUGMENTATIONS` that are switched on."""
        return [name for name, flags in AUGMENTATIONS.items() if any(getattr(self, flag) for flag in flags)]

    @property
    def active(self) -> bool:
        """Whether any augmentation other than mixing is switched on."""
        return bool(self.chosen)

    @property
    def mixes(self) -> bool:
        """Whether MixUp or CutMix is switched on."""
        return bool((self.mixup or self.cutmix) and self.mix_probability)


@dataclass(frozen=True, kw_only=True)
class InputConfig(Options):
    """Every setting that shapes a training batch."""

    preprocessing: Preprocessing = Preprocessing()
    crop: CropConfig = CropConfig()
    augment: AugmentConfig = AugmentConfig()
