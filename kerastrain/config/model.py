"""Which network to build, and what is known about each without TensorFlow."""

import re
from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.options import Options, option, require_path
from kerastrain.errors import InputError, suggest

_USER_MODEL = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)", re.ASCII)
_FILE_ENDINGS = (".keras", ".h5", ".safetensors", ".json", ".pt", ".pth", ".bin", ".pkl")


@dataclass(frozen=True)
class ModelFacts:
    name: str
    summary: str
    image_size: int  # the side that it was designed for
    least_image_size: int
    # The input scaling that its published weights need, or None where the data's own statistics do.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    flags: tuple[str, ...] = ("dropout",)  # the architecture flags that it reads


def _resnet(name: str, summary: str) -> ModelFacts:
    return ModelFacts(name, summary, 224, 8, flags=("dropout", "stem", "initializer"))


_CENTRED = (0.5,), (0.5,)
_BY_128 = (128 / 255,), (128 / 255,)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

MODELS = {
    facts.name: facts
    for facts in (
        ModelFacts("lenet", "Two convolutions and a wide dense layer", 28, 4),
        ModelFacts("lenet5", "The classic LeNet-5; the cheapest here", 32, 16),
        ModelFacts(
            "fastnet",
            "Learns small images quickly from scratch",
            32,
            9,
            flags=("dropout", "widths", "block_depth", "activation"),
        ),
        _resnet("resnet18", "ResNet-18; a good start for photos"),
        _resnet("resnet34", "ResNet-34"),
        _resnet("resnet50", "ResNet-50 v1.5"),
        _resnet("resnet101", "ResNet-101 v1.5"),
        ModelFacts("alexnet", "AlexNet, in its one-tower form", 224, 63),
        ModelFacts("vgg16_bn", "VGG-16 with BatchNorm", 224, 32),
        ModelFacts("inception_v3", "Inception v3, without the auxiliary head", 299, 75, *_CENTRED),
        ModelFacts("mobilenet", "MobileNet v1", 224, 32, *_CENTRED),
        ModelFacts("mobilenet_v2", "MobileNet v2", 224, 32, *_CENTRED),
        ModelFacts("mobilenet_v3_small", "MobileNet v3, small", 224, 32, *_CENTRED),
        ModelFacts("mobilenet_v3_large", "MobileNet v3, large", 224, 32, *_CENTRED),
        *(
            ModelFacts(f"efficientnet_b{index}", f"EfficientNet B{index}", size, 32, *_IMAGENET)
            for index, size in enumerate((224, 240, 260, 300, 380, 456, 528, 600))
        ),
        *(
            ModelFacts(f"efficientnet_v2_b{index}", f"EfficientNet v2 B{index}", size, 32, *_IMAGENET)
            for index, size in enumerate((224, 240, 260, 300))
        ),
        *(
            ModelFacts(f"efficientnet_v2_{scale}", f"EfficientNet v2 {scale.upper()}", size, 32, *_BY_128)
            for scale, size in (("s", 384), ("m", 480), ("l", 480))
        ),
        *(
            ModelFacts(f"convnext_{scale}", f"ConvNeXt, {scale}", 224, 32, *_IMAGENET)
            for scale in ("tiny", "small", "base", "large")
        ),
    )
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Options):
    title = "Model"

    model: str = option(
        "resnet18", "A name from `kerastrain models`, or your own as package.module:function.", auto=True
    )
    pretrained: str | None = option(
        None,
        "Weights to start from: a Hugging Face name such as timm/resnet18.a1_in1k, a folder of that kind, "
        "another run, or a .keras or .weights.h5 file. `none` trains from scratch.",
        auto=True,
    )
    freeze: str = option(
        "none", "`backbone` trains only the last layer.", choices=("none", "backbone"), auto=True
    )
    dropout: float | None = option(
        None, "Dropout rate before the head. Empty keeps the model's own.", minimum=0, below=1, auto=True
    )
    stem: str = option(
        "imagenet",
        "ResNets: `small` keeps the full resolution at first, for images of up to about 64 px.",
        choices=("imagenet", "small"),
        auto=True,
    )
    initializer: str = option(
        "he", "ResNets: He-normal or Xavier-uniform convolutions.", choices=("he", "xavier")
    )
    widths: tuple[int, ...] = option(
        (32, 96, 256), "fastnet: channels of each block. A block halves the image.", minimum=1, auto=True
    )
    block_depth: int = option(
        2, "fastnet: convolutions in each block; 3 or more adds a shortcut.", minimum=1, maximum=16
    )
    activation: str = option("relu", "fastnet: the activation.", choices=("relu", "gelu"))
    batch_norm_epsilon: float | None = option(
        None, "Added to BatchNorm's variance. Empty keeps the model's own.", above=0
    )
    batch_norm_momentum: float | None = option(
        None,
        "Share of BatchNorm's moving statistics that a step keeps. Empty keeps the model's own.",
        minimum=0,
        maximum=1,
    )
    batch_norm_precision: str = option(
        "float32",
        "With a mixed --precision: `float16` also rounds BatchNorm's parameters and statistics "
        "to 16 bits (level O3).",
        choices=("float32", "float16"),
    )
    synchronized_batch_norm: bool = option(False, "Take BatchNorm's statistics over all replicas.")

    def check(self) -> None:
        if self.pretrained is not None and self.pretrained.lower() == "none":
            object.__setattr__(self, "pretrained", None)
        if not self.widths:
            raise InputError("--widths needs one value for each block, such as 32,96,256.")
        if self.model in MODELS or _USER_MODEL.fullmatch(self.model):
            return
        if hub_name(self.model) or self.model.endswith(_FILE_ENDINGS):
            hint = f" To start from those weights, use --pretrained={self.model}."
        else:
            hint = suggest(self.model.lower(), MODELS)
        raise InputError(
            f"--model={self.model} is not a known model.{hint} `kerastrain models` lists them; "
            "name your own as package.module:function."
        )

    def require_paths(self) -> None:
        if self.pretrained and not hub_name(self.pretrained):
            require_path("pretrained", Path(self.pretrained).expanduser())

    @property
    def facts(self) -> ModelFacts | None:
        """None for a user's own network."""
        return MODELS.get(self.model)

    @property
    def least_image_size(self) -> int:
        if self.model == "fastnet":
            return 2 ** len(self.widths) + 1
        return self.facts.least_image_size if self.facts else 1

    def require_image_size(self, size: int) -> None:
        if size < self.least_image_size:
            other = "give fewer --widths" if self.model == "fastnet" else "choose another --model"
            raise InputError(
                f"--image_size={size} is too small for --model={self.model}. "
                f"Use --image_size={self.least_image_size} or more, or {other}."
            )


def hub_name(source: str) -> str | None:
    """The Hugging Face repository that `source` names, or None when it reads as a local path."""
    match = _HUB_NAME.fullmatch(source)
    if match is None or source.endswith(_FILE_ENDINGS):
        return None
    path = Path(source)
    try:
        # A misspelt runs/first is a missing path, and is not sent to the hub.
        local = path.exists() or (path.parent.name != "timm" and path.parent.is_dir())
    except OSError:
        return None
    return None if local else match[1]
