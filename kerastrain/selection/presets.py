"""Training settings that suit a kind of job. docs/training.md says when each is used."""

from dataclasses import dataclass, replace
from typing import Any

from kerastrain.config.model import ModelConfig
from kerastrain.config.optimization import OPTIMIZERS

_LEAST_STEPS_PER_EPOCH = 12
_IMAGES_PER_GPU = 32  # With many fewer, a GPU idles and BatchNorm's statistics are noisy.


@dataclass(frozen=True)
class Preset:
    purpose: str
    batch_size: int
    images_seen: int  # over the whole run, which sets the epochs
    epochs: tuple[int, int]  # least and most
    optimizer: dict[str, Any]  # settings that only make sense with this optimizer
    others: dict[str, Any]
    least_crop: float = 0.35  # of a photo's area

    def batch_for(self, examples: int, replicas: int, gpu: bool) -> int:
        """Grows with the GPUs, and shrinks until an epoch has enough steps."""
        gpus = replicas if gpu else 0
        batch = max(self.batch_size, _IMAGES_PER_GPU * gpus)
        while batch > 8 * max(gpus, 1) and examples < _LEAST_STEPS_PER_EPOCH * batch:
            batch //= 2
        return max(1, min(batch, examples) // replicas) * replicas

    def epochs_for(self, examples: int) -> int:
        return min(max(round(self.images_seen / examples), self.epochs[0]), self.epochs[1])

    def optimizer_for(self, chosen: str | None) -> dict[str, Any]:
        """The preset's optimizer settings, or the usual rate and decay of another that the user chose."""
        if chosen is None or chosen == self.optimizer["optimizer"]:
            return self.optimizer
        gentle = "backbone_rate" in self.others
        kind = OPTIMIZERS[chosen]
        if not kind.adaptive:
            return {"learning_rate": 0.01 if gentle else 0.03, "weight_decay": 1e-4}
        return {"learning_rate": 1e-3, "weight_decay": 0.01 if kind.decoupled else 0.0}


# More smoothing gains a little accuracy, but leaves the served probabilities far too modest.
_COSINE = {"schedule": "cosine", "warmup_fraction": 0.05, "label_smoothing": 0.05}

HEAD_ONLY = Preset(
    "to train a head on fixed features",
    batch_size=64,
    images_seen=40_000,
    epochs=(10, 20),
    optimizer={"optimizer": "adamw", "learning_rate": 0.01, "weight_decay": 0.05},
    # An epoch takes less time than writing the backbone to disk does.
    others={**_COSINE, "validate_every_epochs": 5, "checkpoint_every_epochs": 20},
)
FINE_TUNE = Preset(
    "to fine-tune",
    batch_size=32,
    images_seen=30_000,
    epochs=(3, 10),
    optimizer={"optimizer": "adamw", "learning_rate": 0.005, "weight_decay": 0.01},
    others={**_COSINE, "backbone_rate": 0.1},
)
# With BatchNorm frozen, the head that was fitted still suits the features, and a step costs a third less.
FINE_TUNE_SMALL = Preset(
    "to fine-tune a small network",
    batch_size=16,
    images_seen=6000,
    epochs=(4, 8),
    optimizer={"optimizer": "adamw", "learning_rate": 2e-4, "weight_decay": 0.01},
    others={
        **{"schedule": "cosine", "warmup_fraction": 0.25, "label_smoothing": 0.1},
        **{"backbone_rate": 1.0, "freeze_batch_norm": True},
    },
    least_crop=0.5,
)
FINE_TUNE_TRANSFORMER = replace(
    FINE_TUNE,
    optimizer={**FINE_TUNE.optimizer, "learning_rate": 4e-4},
    others={**_COSINE, "warmup_fraction": 0.1, "backbone_rate": 0.25, "layer_decay": 0.8},
)
# A CPU takes a tenth of a second or more for each image, even with most blocks frozen.
FINE_TUNE_LAST_BLOCKS = replace(FINE_TUNE_TRANSFORMER, batch_size=16, images_seen=2000)
FAST = Preset(
    "to train quickly from scratch",
    batch_size=256,
    images_seen=280_000,
    epochs=(5, 30),
    optimizer={
        "optimizer": "sgd",
        "learning_rate": 0.4,
        "momentum": 0.85,
        "nesterov": True,
        "weight_decay": 0.0013,
        "weight_decay_on": "all",
        "norm_bias_rate": 64.0,
    },
    others={
        "schedule": "linear",
        "warmup_fraction": 0.2,
        "label_smoothing": 0.05,
        "lookahead_steps": 5,
        "lookahead_ramp": True,
    },
)
FROM_SCRATCH = Preset(
    "to train from scratch",
    batch_size=64,
    images_seen=500_000,
    epochs=(10, 60),
    optimizer={"optimizer": "adamw", "learning_rate": 1e-3, "weight_decay": 0.05},
    others=_COSINE,
)

# By the `preset` in a model's row.
FOR_MODELS = {"fast": FAST}


def preset_for(model: ModelConfig, *, fitted_head: bool) -> Preset:
    if model.freeze == "backbone":
        return HEAD_ONLY
    if model.facts and model.facts.preset:
        return FOR_MODELS[model.facts.preset]
    if not model.pretrained:
        return FROM_SCRATCH
    if not model.is_transformer:
        return FINE_TUNE_SMALL if fitted_head and model.variant == "timm" else FINE_TUNE
    return FINE_TUNE_LAST_BLOCKS if model.train_blocks else FINE_TUNE_TRANSFORMER
