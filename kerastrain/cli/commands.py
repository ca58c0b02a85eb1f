"""The table of commands. Each has a module of its name here, with `run(values)`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kerastrain.config.logging import LoggingConfig
from kerastrain.config.options import Flag


@dataclass(frozen=True)
class Command:
    module: str
    summary: str
    config: str = ""  # "module.Class" under kerastrain.config
    positional: str = ""  # the flag that bare arguments fill

    def flags(self) -> dict[str, Flag]:
        flags = list(LoggingConfig.flags())
        if self.config:
            module, name = self.config.split(".")
            flags[:0] = getattr(importlib.import_module(f"kerastrain.config.{module}"), name).flags()
        return {flag.name: flag for flag in flags}

    def load(self) -> Callable[[dict[str, Any]], None]:
        return importlib.import_module(f"kerastrain.cli.{self.module}").run


DEFAULT_COMMAND = "train"
COMMANDS = {
    "train": Command(
        "train", "Train, evaluate, export and report. Repeat it to resume.", "training.TrainConfig"
    ),
    "convert": Command("convert", "Turn labelled images into sharded TFRecords.", "data.ConvertConfig"),
    "inspect": Command("inspect", "Count, check and picture a data set.", "inspect.InspectConfig"),
    "eval": Command("evaluate", "Score a run or an export on one split.", "evaluation.EvalConfig"),
    "compare": Command("compare", "Set runs side by side.", "evaluation.CompareConfig", "runs"),
    "predict": Command("predict", "Classify files or folders.", "evaluation.PredictConfig", "input"),
    "export": Command("export", "Publish a checkpoint as a new SavedModel version.", "serving.ExportConfig"),
    "models": Command("models", "List the networks."),
    "recipes": Command("recipes", "List the packaged flagfiles."),
}
