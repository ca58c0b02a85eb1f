"""Which network to build, and what is known about each without TensorFlow."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from kerastrain import storage
from kerastrain.config.options import Options, option
from kerastrain.errors import InputError, suggest

_USER_MODEL = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(@\w[\w./-]*)?", re.ASCII)
_PUBLISHERS = ("facebook", "google", "microsoft", "timm")
_WEIGHT_ENDINGS = (".keras", ".h5", ".safetensors")
_FILE_ENDINGS = (*_WEIGHT_ENDINGS, ".json", ".pt", ".pth", ".bin", ".pkl")

DEFAULT_WEIGHTS = "facebook/dinov2-small"
SIGLIP_WEIGHTS = "google/siglip2-base-patch16-224"
# The small networks that can be built as timm builds them, and the weights that each starts from.
TIMM_WEIGHTS = {
    "mobilenet_v3_small": "timm/mobilenetv3_small_100.lamb_in1k",
    "mobilenet_v3_large": "timm/mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
}
IMAGENET = "imagenet"  # as --pretrained: Keras's own weights
# What trains from scratch when --model is not given.
SMALL_IMAGE_MODEL, PHOTO_MODEL = "fastnet", "resnet18"
# What a head can read. `models.readout` says what each part is.
POOLED, SUMMARIES, PATCHES = "pooled", ("statistics", "grid"), ("middle_patches", "last_patches")
HEADS = (POOLED, *SUMMARIES, *PATCHES)
GOOD_PATCHES = "good_patches"  # the head of an anomaly detector, which stands alone
# These flags change how a network trains, and not what its weights compute.
TRAINING_ONLY = (
    *("pretrained", "freeze", "train_blocks"),
    *("freeze_batch_norm", "synchronized_batch_norm", "batch_norm_precision"),
)


@dataclass(frozen=True)
class ModelFacts:
    """One row of the table of models."""

    name: str
    summary: str
    # "module:function" in models/families. It takes (images, outputs, config, **arguments) to a `Network`.
    builder: str
    image_size: int  # the side that it was designed for
    least_image_size: int  # with the default flags
    # The input scaling that its published weights need, or None where the data's own statistics do.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    flags: tuple[str, ...] = ("dropout",)  # the architecture flags that it reads
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Where its flags set the least size: gives that size, and how the flags could lower it.
    least_size_rule: Callable[["ModelConfig"], tuple[int, str]] | None = None
    photo_size: int | None = None  # the default side for photos, where that is not `image_size`
    keeps_size: bool = False  # small images are resized to `image_size` too
    preset: str | None = None  # the training preset that it needs, if it has one of its own
    patch_size: int | None = None  # a transformer's, unless --patch_size is given
    # The least image side at which a CPU's bfloat16 units were measured to speed it up, if they do.
    bfloat16_from: int | None = None

    @property
    def from_keras(self) -> bool:
        """Whether it is one of `keras.applications`, for which Keras has ImageNet weights."""
        return self.builder == _APPLICATION


_APPLICATION = "applications:application"
_CENTRED = (0.5,), (0.5,)
_BY_128 = (128 / 255,), (128 / 255,)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_Scaling = tuple[tuple[float, ...], tuple[float, ...]]


def _resnet(name: str, summary: str, counts: tuple[int, ...], *, bottleneck: bool) -> ModelFacts:
    flags, arguments = ("dropout", "stem", "initializer"), {"counts": counts, "bottleneck": bottleneck}
    return ModelFacts(
        name, summary, "resnet:resnet", 224, 8, flags=flags, arguments=arguments, bfloat16_from=64
    )


def _transformer(name: str, summary: str, patch: int, scaling: _Scaling, **arguments: bool) -> ModelFacts:
    return ModelFacts(
        name,
        summary,
        "vit:vit",
        224,
        patch,
        *scaling,
        flags=("dropout", "patch_size", "transformer_size", "layer_norm_epsilon", "pooled_blocks"),
        arguments=arguments,
        least_size_rule=lambda config: (config.size_step, "lower --patch_size"),
        patch_size=patch,
        bfloat16_from=64,
    )


def _application(name: str, summary: str, size: int, scaling: _Scaling, least: int = 32) -> ModelFacts:
    flags = ("dropout", "variant") if name in TIMM_WEIGHTS else ("dropout",)
    return ModelFacts(name, summary, _APPLICATION, size, least, *scaling, flags=flags)


MODELS = {
    facts.name: facts
    for facts in (
        ModelFacts("lenet", "Two convolutions and a wide dense layer", "lenet:lenet", 28, 4, keeps_size=True),
        ModelFacts(
            "lenet5", "The classic LeNet-5; the cheapest here", "lenet:lenet5", 32, 16, keeps_size=True
        ),
        ModelFacts(
            "fastnet",
            "Learns small images quickly from scratch",
            "fastnet:fastnet",
            32,
            9,
            flags=("dropout", "widths", "block_depth", "activation"),
            least_size_rule=lambda config: (2 ** len(config.widths) + 1, "give fewer --widths"),
            photo_size=64,
            preset="fast",
            bfloat16_from=28,
        ),
        _transformer("dinov2", "DINOv2; with its weights, the best features", 14, _IMAGENET, dinov2=True),
        _transformer("vit", "The plain Vision Transformer", 16, _CENTRED, dinov2=False),
        replace(
            _transformer("siglip", "SigLIP's image tower; knows many everyday things", 16, _CENTRED),
            builder="siglip:siglip",
            flags=("dropout", "patch_size", "transformer_size", "layer_norm_epsilon"),
        ),
        _resnet("resnet18", "ResNet-18; a good start for photos", (2, 2, 2, 2), bottleneck=False),
        _resnet("resnet34", "ResNet-34", (3, 4, 6, 3), bottleneck=False),
        _resnet("resnet50", "ResNet-50 v1.5", (3, 4, 6, 3), bottleneck=True),
        _resnet("resnet101", "ResNet-101 v1.5", (3, 4, 23, 3), bottleneck=True),
        ModelFacts("alexnet", "AlexNet, in its one-tower form", "classics:alexnet", 224, 63),
        ModelFacts("vgg16_bn", "VGG-16 with BatchNorm", "classics:vgg16_bn", 224, 32),
        _application("inception_v3", "Inception v3, without the auxiliary head", 299, _CENTRED, least=75),
        _application("mobilenet", "MobileNet v1", 224, _CENTRED),
        _application("mobilenet_v2", "MobileNet v2", 224, _CENTRED),
        _application("mobilenet_v3_small", "MobileNet v3, small", 224, _CENTRED),
        _application("mobilenet_v3_large", "MobileNet v3, large", 224, _CENTRED),
        *(
            _application(f"efficientnet_b{index}", f"EfficientNet B{index}", size, _IMAGENET)
            for index, size in enumerate((224, 240, 260, 300, 380, 456, 528, 600))
        ),
        *(
            _application(f"efficientnet_v2_b{index}", f"EfficientNet v2 B{index}", size, _IMAGENET)
            for index, size in enumerate((224, 240, 260, 300))
        ),
        *(
            _application(f"efficientnet_v2_{scale}", f"EfficientNet v2 {scale.upper()}", size, _BY_128)
            for scale, size in (("s", 384), ("m", 480), ("l", 480))
        ),
        *(
            _application(f"convnext_{scale}", f"ConvNeXt, {scale}", 224, _IMAGENET)
            for scale in ("tiny", "small", "base", "large")
        ),
    )
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Options):
    title = "Model"

    model: str = option(
        PHOTO_MODEL, "A name from `kerastrain models`, or your own as package.module:function.", auto=True
    )
    pretrained: str | None = option(
        None,
        "Weights to start from: a Hugging Face name such as facebook/dinov2-small, with @REVISION if you "
        "like; a folder of that kind; another run; a .keras or .weights.h5 file; or `imagenet` for a --model "
        "from keras.applications. `none` trains from scratch.",
        auto=True,
    )
    freeze: str = option(
        "none", "`backbone` trains only the last layer.", choices=("none", "backbone"), auto=True
    )
    train_blocks: int | None = option(
        None,
        "Train only the head and this many of the last blocks. Empty trains them all.",
        minimum=1,
        auto=True,
    )
    heads: tuple[str, ...] = option(
        (),
        "With --fit_head: what further heads read, whose logits are blended with the linear head's.",
        choices=(*HEADS, GOOD_PATCHES),
        auto=True,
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
    variant: str = option(
        "keras",
        "MobileNet v3 and EfficientNet B0: whose weights the network takes. The two pad differently.",
        choices=("keras", "timm"),
        auto=True,
    )
    widths: tuple[int, ...] = option(
        (32, 96, 256), "fastnet: channels of each block. A block halves the image.", minimum=1, auto=True
    )
    block_depth: int = option(
        2, "fastnet: convolutions in each block; 3 or more adds a shortcut.", minimum=1, maximum=16
    )
    activation: str = option("relu", "fastnet: the activation.", choices=("relu", "gelu"))
    patch_size: int | None = option(
        None, "Transformers: side of a patch, in pixels. Empty keeps the model's own.", minimum=1, auto=True
    )
    transformer_size: tuple[int, int, int, int] = option(
        (12, 384, 6, 1536),
        "Transformers: blocks, their width, attention heads, and the width inside each MLP.",
        minimum=1,
        auto=True,
    )
    layer_norm_epsilon: float = option(
        1e-6, "Transformers: added to LayerNorm's variance.", above=0, auto=True
    )
    pooled_blocks: tuple[int, ...] = option(
        (),
        "Transformers: blocks, from 1, whose mean token the head reads too. They hold textures and colours.",
        minimum=1,
        auto=True,
    )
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
    freeze_batch_norm: bool = option(
        False, "Keep BatchNorm's statistics, scale and offset as they are.", auto=True
    )
    synchronized_batch_norm: bool = option(False, "Take BatchNorm's statistics over all replicas.")

    def check(self) -> None:
        if self.pretrained is not None and self.pretrained.lower() == "none":
            object.__setattr__(self, "pretrained", None)
        if self.pretrained and (name := re.sub(r"^hf[-_]hub:", "", self.pretrained)) != self.pretrained:
            raise InputError(
                f"--pretrained takes a Hugging Face name without a prefix. Use --pretrained={name}."
            )
        if not self.widths:
            raise InputError("--widths needs one value for each block, such as 32,96,256.")
        depth, width, heads, _ = self.transformer_size
        if max(self.pooled_blocks, default=0) > depth:
            raise InputError(
                f"--pooled_blocks: this transformer has {depth} blocks. Name blocks 1 to {depth}."
            )
        if width % heads:
            raise InputError(
                f"--transformer_size: {heads} heads cannot share a width of {width}. Use a multiple."
            )
        if self.freeze == "backbone" and self.train_blocks is not None:
            raise InputError(
                "--freeze=backbone trains no block, but --train_blocks is set. Drop one of them."
            )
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
        if self.pretrained and is_path(self.pretrained):
            storage.require_path("pretrained", storage.Location.of(self.pretrained))

    def for_inference(self) -> Self:
        """Returns the same network's settings without those that only matter in training."""
        return replace(self, **{name: getattr(type(self), name) for name in TRAINING_ONLY})

    @property
    def facts(self) -> ModelFacts | None:
        """The model's row, or None for a user's own network."""
        return MODELS.get(self.model)

    @property
    def is_transformer(self) -> bool:
        return bool(self.facts and self.facts.patch_size)

    @property
    def size_step(self) -> int:
        """The image's sides should be multiples of this: a transformer's patch, and 1 for other networks."""
        own = self.facts and self.facts.patch_size
        return (self.patch_size or own) if own else 1

    @property
    def least_image_size(self) -> int:
        return self._least_size()[0]

    def require_image_size(self, size: int) -> None:
        least, other_fix = self._least_size()
        if size < least:
            raise InputError(
                f"--image_size={size} is too small for --model={self.model}. "
                f"Use --image_size={least} or more, or {other_fix}."
            )

    def _least_size(self) -> tuple[int, str]:
        if self.facts and self.facts.least_size_rule:
            return self.facts.least_size_rule(self)
        return self.facts.least_image_size if self.facts else 1, "choose another --model"


def is_path(source: str) -> bool:
    """Whether a --pretrained value is a local path, and not a Hugging Face name or `imagenet`."""
    if source == IMAGENET:  # A folder of that name often holds pictures. It counts if it holds weights.
        return any(
            file.suffix in _WEIGHT_ENDINGS or file.name == "run.json" for file in Path(source).glob("*")
        )
    return hub_name(source) is None


def hub_name(source: str) -> str | None:
    """Returns the Hugging Face repository that `source` names, or None when it reads as a local path."""
    match = _HUB_NAME.fullmatch(source)
    if match is None or source.endswith(_FILE_ENDINGS):
        return None
    try:
        # A misspelt runs/first is a missing path, and is not sent to the hub.
        owner = Path(source.partition("@")[0]).parent
        local = Path(source).exists() or (owner.name not in _PUBLISHERS and owner.is_dir())
    except OSError:
        return None
    return None if local else match[1]
