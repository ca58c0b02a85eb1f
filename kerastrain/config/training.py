"""Settings of the step, the loop and the devices, and `TrainConfig`, which joins all of `train`'s."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.data import CLUSTER_HELP, ConversionConfig, require_source
from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.model import ModelConfig
from kerastrain.config.optimization import AveragingConfig, LossConfig, OptimizerConfig, ScheduleConfig
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.config.pipeline import InputConfig
from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError

# MindSpore's and Apex's levels. O3 also puts BatchNorm in float16.
LEVELS = {"O0": "float32", "O2": "mixed_float16", "O3": "mixed_float16"}
_CACHE_HELP = "A split smaller than this is held in memory. Unset: an eighth of the machine's memory."


@dataclass(frozen=True, kw_only=True)
class ChoiceConfig(Options):
    title = "Choosing the model"

    effort: str = option(
        "medium",
        "`low` is the quickest sensible model. `medium` tries the few candidates that suit the data. `high` "
        "adds larger backbones, more pixels and a fine-tuned small network.",
        choices=("low", "medium", "high"),
    )
    max_megabytes: float | None = option(
        None,
        "Take only models whose file in --export_format is no larger. It stores 16-bit weights.",
        above=0,
    )
    max_milliseconds: float | None = option(
        None, "Take only models that need no more processor time for one image, on this machine.", above=0
    )
    teacher: Path | None = option(
        None,
        "A run whose answers a small network learns too. Unset: under a budget, the default model.",
        exists=True,
    )
    unlabelled: Path | None = option(None, "A folder of pictures that only the teacher labels.", exists=True)
    distil: bool = option(
        False, "Learn from the teacher. Unset: only where that beats the labels alone, in trials.", auto=True
    )
    fit_head: bool = option(
        False,
        "Fit the head to the backbone's features before any step. With --epochs=0, that is all.",
        auto=True,
    )
    fit_validation: bool = option(
        False,
        "Learn from the validation split too. Trials without some training images then stand in for it.",
        auto=True,
    )
    folds: int | None = option(
        None, "Also score by cross-validation, which trains this many more times.", minimum=2, maximum=100
    )


@dataclass(frozen=True, kw_only=True)
class LengthConfig(Options):
    title = "Length and batch"

    epochs: float | None = option(None, "Passes over the training split.", minimum=0, auto=True)
    steps: int | None = option(None, "Attempted updates. Of this and --epochs, the later wins.", minimum=1)
    max_minutes: float | None = option(
        None, "Pause after this much training: save, evaluate, export. The same command goes on.", above=0
    )
    early_stopping_patience: int | None = option(
        None, "End after this many validations without a new best.", minimum=1
    )
    batch_size: int = option(32, "Images in a forward pass, over all devices.", minimum=1, auto=True)
    accumulation_steps: int = option(1, "Batches whose gradients make one update.", minimum=1)

    @property
    def step_size(self) -> int:
        """Images in one update."""
        return self.batch_size * self.accumulation_steps


@dataclass(frozen=True, kw_only=True)
class StepConfig(Options):
    title = "Precision and gradients"

    precision: str = option(
        "auto",
        "auto is mixed_float16 on a GPU. On a CPU it is float32, or mixed_bfloat16 where the CPU has units "
        "for that and the model gains by them. O0 is float32, O2 is mixed_float16, and O3 puts BatchNorm in "
        "float16 too.",
        choices=("auto", "float32", "mixed_float16", "mixed_bfloat16", *LEVELS),
        aliases={level: LEVELS[level] for level in ("O0", "O2")},
    )
    loss_scale: str = option("dynamic", "Under mixed_float16: dynamic, or a fixed number such as 1024.")
    initial_loss_scale: float = option(32768.0, "Where a dynamic scale starts.", minimum=1)
    loss_scale_growth_steps: int = option(2000, "Good steps before a dynamic scale doubles.", minimum=1)
    sens: float = option(1.0, "Factor on the gradients.", above=0)
    clip_norm: float | None = option(None, "Limit on the norm of all gradients together.", above=0)
    clip_value: float | None = option(None, "Limit on each gradient value.", above=0)
    xla: str = option(
        "auto",
        "Compile with XLA. auto means on an NVIDIA GPU, as far as the layers and flags allow.",
        choices=("auto", "true", "false"),
    )
    deterministic_ops: bool = option(
        False, "Use only deterministic kernels. A GPU needs it to resume exactly."
    )

    def check(self) -> None:
        if self.clip_norm and self.clip_value:
            raise InputError("--clip_norm and --clip_value are both set. Keep one.")
        try:
            valid = self.fixed_loss_scale is None or 0 < self.fixed_loss_scale < 2**127
        except ValueError:
            valid = False
        if not valid:
            raise InputError(f"--loss_scale must be dynamic or a positive number, not {self.loss_scale!r}.")

    @property
    def policy(self) -> str:
        return LEVELS.get(self.precision, self.precision)

    @property
    def fixed_loss_scale(self) -> float | None:
        return None if self.loss_scale == "dynamic" else float(self.loss_scale)


@dataclass(frozen=True, kw_only=True)
class CheckpointConfig(Options):
    title = "Checkpoints"

    checkpoint_every_steps: int | None = option(None, "Save at every multiple of this step.", minimum=1)
    checkpoint_every_epochs: int | None = option(
        None, "Save after this many epochs. By default 1, unless --checkpoint_every_steps is set.", minimum=1
    )
    checkpoint_every_minutes: float = option(10.0, "Also save when the last save is this old.", above=0)
    best_metric: str = option(
        "auto",
        "The validation metric that picks the best checkpoint and stops early. For classes: accuracy, "
        "balanced_accuracy, macro_f1, roc_auc or loss; auto keeps the latest checkpoint whose balanced "
        "accuracy is within chance of the highest. For tags: mean_average_precision, f1 or loss. For "
        "numbers: loss or mae.",
    )
    keep_checkpoints: int = option(3, "Newest checkpoints kept, besides the best one.", minimum=1)


@dataclass(frozen=True, kw_only=True)
class MonitorConfig(Options):
    title = "Monitoring"

    validate_every_epochs: int = option(
        1, "Epochs between validations. The last is always validated.", minimum=1
    )
    log_every_steps: int = option(
        100, "Steps between rows of metrics.jsonl and TensorBoard.", minimum=1, auto=True
    )
    print_every_steps: int | None = option(None, "Also print the loss and step time this often.", minimum=1)
    tensorboard: bool = option(True, "Write TensorBoard events.")
    callbacks: tuple[str, ...] = option((), "Your own Keras callbacks, each as package.module:Class.")


@dataclass(frozen=True, kw_only=True)
class DebugConfig(Options):
    title = "Debugging"

    eager: bool = option(False, "Run the step as plain Python, for print() and breakpoints.")
    check_numerics: bool = option(False, "Stop at the first layer whose output is not finite, and name it.")
    print_tensors: tuple[str, ...] = option((), "Layers whose outputs are printed from inside the graph.")
    profile_steps: tuple[int, int] | None = option(
        None, "First and last step of a trace for TensorBoard's profiler.", minimum=1
    )

    def check(self) -> None:
        if self.profile_steps and self.profile_steps[0] > self.profile_steps[1]:
            raise InputError("--profile_steps is backwards. Give the first step, then the last.")


@dataclass(frozen=True, kw_only=True)
class DeviceConfig(Options):
    title = "Devices"

    strategy: str = option(
        "auto",
        "auto uses the cluster in TF_CONFIG if there is one, else all local GPUs.",
        choices=("auto", "single", "mirrored", "multi_worker"),
    )
    cluster: str | None = option(None, CLUSTER_HELP)
    cpu_replicas: int = option(1, "Split the CPU into this many devices, to try distribution.", minimum=1)
    peer_timeout: float = option(300.0, "Seconds that a worker waits for another before it exits.", above=0)
    cache_megabytes: int | None = option(None, _CACHE_HELP, minimum=0)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Options):
    data: str = option(
        REQUIRED,
        "Shards, or what `convert` reads: class folders, an archive, a table, or a name such as mnist.",
    )
    run_dir: Path = option(
        REQUIRED,
        "Folder for the run, or an s3:// or gs:// address. One that holds a run is resumed.",
        in_store=True,
    )
    seed: int = option(0, "Seed of the weights, the order, augmentation and dropout.", minimum=0, below=2**31)
    presets: bool = option(
        True,
        "Pick the optimizer, schedule and augmentation to suit the data. Off: plain AdamW, no augmentation.",
    )
    eval_split: str = option(
        "auto",
        "Split scored after training. auto is test, else validation, else train.",
        choices=("auto", "test", "validation", "train", "none"),
    )
    export: bool = option(True, "Publish the model after training.")
    choice: ChoiceConfig = ChoiceConfig()
    model: ModelConfig = ModelConfig()
    length: LengthConfig = LengthConfig()
    step: StepConfig = StepConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    loss: LossConfig = LossConfig()
    averaging: AveragingConfig = AveragingConfig()
    input: InputConfig = InputConfig()
    checkpoints: CheckpointConfig = CheckpointConfig()
    monitor: MonitorConfig = MonitorConfig()
    devices: DeviceConfig = DeviceConfig()
    debug: DebugConfig = DebugConfig()
    decisions: DecisionConfig = DecisionConfig()
    serving: ServingConfig = ServingConfig()
    conversion: ConversionConfig = ConversionConfig()

    @property
    def input_in_effect(self) -> InputConfig:
        """A frozen backbone sees each image once, so nothing is cropped, flipped or augmented for it."""
        frozen = self.model.freeze == "backbone"
        return InputConfig(preprocessing=self.input.preprocessing) if frozen else self.input

    def require_paths(self) -> None:
        require_source("data", self.data)
        super().require_paths()


@dataclass(frozen=True, kw_only=True)
class DatasetConfig(Options):
    """The arguments of `kerastrain.dataset`."""

    data: str = option(REQUIRED, "Shards, or anything that `convert` reads.")
    split: str = option("train", "The examples to give.", choices=("train", "validation", "test"))
    batch_size: int = option(32, "Images in a batch. The last may hold fewer.", minimum=1)
    seed: int = option(0, "Seed of the order and of augmentation.", minimum=0, below=2**31)
    cache_megabytes: int | None = option(None, _CACHE_HELP, minimum=0)
    input: InputConfig = InputConfig()
    conversion: ConversionConfig = ConversionConfig()

    def require_paths(self) -> None:
        require_source("data", self.data)
        super().require_paths()
