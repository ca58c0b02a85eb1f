"""All the settings of `train`."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.data import ConversionConfig, require_source
from kerastrain.config.model import ModelConfig
from kerastrain.config.optimization import AveragingConfig, LossConfig, OptimizerConfig, ScheduleConfig
from kerastrain.config.options import REQUIRED, Options, option
from kerastrain.config.pipeline import InputConfig
from kerastrain.config.serving import ServingConfig
from kerastrain.config.training import (
    CheckpointConfig,
    DebugConfig,
    DeviceConfig,
    LengthConfig,
    MonitorConfig,
    StepConfig,
)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Options):
    data: str = option(
        REQUIRED, "Shards, or anything that `convert` reads: class folders, an archive, a table, a name."
    )
    run_dir: Path = option(REQUIRED, "Folder for the run. One that holds a run is resumed.")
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
    export: bool = option(True, "Publish a SavedModel after training.")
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
    serving: ServingConfig = ServingConfig()
    conversion: ConversionConfig = ConversionConfig()

    def require_paths(self) -> None:
        require_source("data", self.data)
        super().require_paths()
