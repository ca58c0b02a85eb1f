"""Settings of the update: optimizer, learning-rate schedule, loss and weight averaging."""

import itertools
import math
from dataclasses import dataclass

from kerastrain.config.options import Options, option
from kerastrain.errors import InputError, suggest


@dataclass(frozen=True)
class OptimizerKind:
    """A value of `--optimizer`. Its class is given by name, so that help needs no TensorFlow."""

    rule: str  # a class in kerastrain.training.optimizers
    decoupled: bool  # Weight decay shrinks the weight directly, and is not added to the gradient.
    adaptive: bool = True  # It divides by the gradient's size, so it suits rates near 0.001.


@dataclass(frozen=True)
class ScheduleKind:
    """A value of `--schedule`. Its curves are functions in kerastrain.training.schedules."""

    curve: str  # the rate after warm-up
    rise: str = "straight_rise"  # the rate during warm-up
    warmup_fraction: float = 0.0  # used when no flag sets a warm-up


OPTIMIZERS = {
    "sgd": OptimizerKind("SGD", decoupled=False, adaptive=False),
    "sgdw": OptimizerKind("SGD", decoupled=True, adaptive=False),
    "adam": OptimizerKind("Adam", decoupled=False),
    "adamw": OptimizerKind("Adam", decoupled=True),
    "lamb": OptimizerKind("Lamb", decoupled=True),
    "radam": OptimizerKind("RectifiedAdam", decoupled=True),
    "rmsprop": OptimizerKind("RMSprop", decoupled=False),
}
SCHEDULES = {
    "constant": ScheduleKind("constant"),
    "piecewise": ScheduleKind("piecewise"),
    "steps": ScheduleKind("three_drops"),
    "poly": ScheduleKind("poly"),
    "linear": ScheduleKind("linear"),
    "linear_cosine": ScheduleKind("linear_cosine", rise="early_rise"),
    "cosine": ScheduleKind("cosine"),
    "one_cycle": ScheduleKind("cosine", rise="eased_rise", warmup_fraction=0.3),
    "cyclical": ScheduleKind("cyclical"),
}
BALANCED = "balanced"


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Options):
    title = "Optimizer"

    optimizer: str = option(
        "adamw",
        "The update rule. `momentum` is another name for sgd.",
        choices=tuple(OPTIMIZERS),
        aliases={"momentum": "sgd"},
        auto=True,
    )
    momentum: float = option(0.9, "For sgd, sgdw and rmsprop; 0 turns it off.", minimum=0, below=1)
    nesterov: bool = option(False, "For sgd and sgdw: use Nesterov momentum.")
    betas: tuple[float, float] = option(
        (0.9, 0.999),
        "For adam, adamw, lamb and radam: decay of the gradient's mean and of its square.",
        minimum=0,
        below=1,
    )
    epsilon: float = option(1e-7, "Keeps the divisor of an adaptive optimizer above zero.", above=0)
    weight_decay: float = option(
        0.0,
        "sgd, adam and rmsprop add this times the weight to the gradient; the others shrink the weight by "
        "this times the learning rate.",
        minimum=0,
        auto=True,
    )
    weight_decay_on: str = option(
        "kernels", "`kernels` leaves biases and normalisation layers undecayed.", choices=("kernels", "all")
    )
    backbone_rate: float = option(
        1.0, "Multiplies the learning rate of everything below the head.", minimum=0
    )
    layer_decay: float = option(
        1.0,
        "Each block of the backbone learns at this share of the rate of the block above it, such as 0.75.",
        above=0,
        maximum=1,
    )
    norm_bias_rate: float = option(
        1.0, "Multiplies the learning rate of the biases of normalisation layers.", above=0
    )


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig(Options):
    title = "Learning rate"

    learning_rate: float = option(1e-3, "The peak rate.", above=0, auto=True)
    schedule: str = option(
        "cosine", "How the rate changes over the run.", choices=tuple(SCHEDULES), auto=True
    )
    warmup_fraction: float = option(0.0, "Warm-up as a share of the run.", minimum=0, maximum=1, auto=True)
    warmup_epochs: float | None = option(None, "Warm-up in epochs; overrides --warmup_fraction.", minimum=0)
    warmup_steps: int | None = option(
        None, "Warm-up in steps; overrides --warmup_epochs and --warmup_fraction.", minimum=0
    )
    start_rate: float = option(0.0, "The rate where warm-up, or each cycle, begins.", minimum=0)
    end_rate: float = option(0.0, "For linear, cosine and one_cycle: the rate at the end.", minimum=0)
    drop_at_epochs: tuple[float, ...] = option((), "For piecewise: epochs after which it drops.", above=0)
    drop_at_steps: tuple[int, ...] = option((), "For piecewise: steps after which it drops.", minimum=1)
    drop_factors: tuple[float, ...] = option(
        (0.1,), "For piecewise: what each drop multiplies the rate by; one value, or one per drop.", above=0
    )
    cycles: float = option(4.0, "For cyclical: how many times the rate rises and falls.", above=0)
    cycle_decay: float = option(
        1.0, "For cyclical: each cycle's height over the one before.", above=0, maximum=1
    )

    def check(self) -> None:
        if self.drop_at_epochs and self.drop_at_steps:
            raise InputError("--drop_at_epochs and --drop_at_steps say the same thing. Give one of them.")
        drops = self.drop_at_epochs or self.drop_at_steps
        if not drops:
            return
        flag = "--drop_at_epochs" if self.drop_at_epochs else "--drop_at_steps"
        if self.schedule != "piecewise":
            raise InputError(
                f"{flag} does nothing with --schedule={self.schedule}. "
                f"Add --schedule=piecewise, or clear it with {flag}=."
            )
        if any(first >= second for first, second in itertools.pairwise(drops)):
            raise InputError(f"{flag} must rise from each value to the next. Sort it and remove repeats.")
        if len(self.drop_factors) not in (1, len(drops)):
            raise InputError(
                f"--drop_factors has {len(self.drop_factors)} values for the {len(drops)} in {flag}. "
                "Give one value, or one per drop."
            )


@dataclass(frozen=True, kw_only=True)
class LossConfig(Options):
    title = "Loss"

    loss: str = option(
        "cross_entropy",
        "`focal` weights hard examples more; `sigmoid_focal` does so with one sigmoid per class.",
        choices=("cross_entropy", "focal", "sigmoid_focal"),
    )
    label_smoothing: float = option(0.0, "Share of each label to spread out.", minimum=0, below=1, auto=True)
    smoothing_spread: str = option(
        "all",
        "Spread that share over all classes, as Keras does, or over the other classes only.",
        choices=("all", "others"),
    )
    class_weights: tuple[str, ...] = option(
        (), "`balanced`, or one weight per class in label order, with commas between."
    )
    focal_gamma: float = option(2.0, "For the focal losses: how fast easy examples fade.", minimum=0)
    focal_alpha: float = option(
        0.25, "For sigmoid_focal: weight of the true class; the others get 1 minus this.", above=0, below=1
    )

    def check(self) -> None:
        weights = self.listed_weights
        if weights and not any(weights):
            raise InputError("--class_weights are all 0, so nothing would be learnt. Make one positive.")

    @property
    def balanced(self) -> bool:
        return self.class_weights == (BALANCED,)

    @property
    def listed_weights(self) -> tuple[float, ...]:
        """The numbers in `class_weights`; empty when it is unset or `balanced`."""
        return () if self.balanced else tuple(_class_weight(text) for text in self.class_weights)


def _class_weight(text: str) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise InputError(
            f"--class_weights must be `{BALANCED}` alone, or one number of 0 or more per class, not {text!r}."
            + (suggest(text, [BALANCED]) if text != BALANCED else "")
        )
    return weight


@dataclass(frozen=True, kw_only=True)
class AveragingConfig(Options):
    title = "Weight averaging"

    ema_decay: float = option(
        0.0,
        "Evaluate and export a moving average of the weights, such as 0.999; 0 is off.",
        minimum=0,
        below=1,
    )
    ema_warmup: bool = option(True, "Start the moving average with a short memory that grows.")
    lookahead_steps: int = option(
        0, "Pull the weights back towards a slow copy after this many updates; 0 is off.", minimum=0
    )
    lookahead_decay: float | None = option(
        None,
        "Share of the slow copy that each pull keeps. Unset: 0.5, or 0.95^steps with --lookahead_ramp.",
        minimum=0,
        below=1,
    )
    lookahead_ramp: bool = option(
        False,
        "Grow that share from 0 as progress cubed, include BatchNorm statistics, and end on the slow copy.",
    )
    swa_start: float | None = option(
        None,
        "Evaluate and export the mean of the weights from this share of the run onwards, such as 0.75.",
        minimum=0,
        below=1,
    )
    swa_every_steps: int | None = option(
        None,
        "Steps between the snapshots in that mean. Unset: an epoch, or less so as to take 10.",
        minimum=1,
    )
