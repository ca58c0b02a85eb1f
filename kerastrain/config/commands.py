"""The table of commands, and the flags that each takes."""

import pkgutil
from dataclasses import dataclass

from kerastrain.config.logging import LoggingConfig
from kerastrain.config.options import Flag, Options


@dataclass(frozen=True)
class Command:
    module: str  # under kerastrain.cli; it has `run(values)`
    summary: str
    config: str = ""  # "module.Class" under kerastrain.config
    positional: str = ""  # the flag that bare arguments fill
    main: str = ""  # flags of nested groups that the short --help shows, with spaces between

    def flags(self) -> dict[str, Flag]:
        return flags_of(pkgutil.resolve_name(f"kerastrain.config.{self.config}") if self.config else Options)


def flags_of(config: type[Options]) -> dict[str, Flag]:
    """Returns the flags of the command whose settings are `config`, by name."""
    return {flag.name: flag for flag in (*config.flags(), *LoggingConfig.flags())}


DEFAULT_COMMAND = "train"
COMMANDS = {
    "train": Command(
        "train",
        "Train, evaluate, export and report. Repeat it to resume.",
        "training.TrainConfig",
        main="effort model pretrained epochs max_minutes batch_size learning_rate image_size export_dir "
        "val_fraction test_fraction group_pattern relabel on_error positive_class good_class target_recall",
    ),
    "label": Command(
        "label", "Pick the pictures of a folder that are worth labelling.", "labelling.LabelConfig"
    ),
    "convert": Command(
        "convert",
        "Turn labelled images into sharded TFRecords.",
        "data.ConvertConfig",
        main="val_fraction max_side on_error exclude relabel",
    ),
    "inspect": Command("inspect", "Count, check and picture a data set.", "inspect.InspectConfig"),
    "audit": Command(
        "audit", "Find wrong labels, copies and outliers, and mend them.", "audit.AuditConfig", main="relabel"
    ),
    "eval": Command(
        "evaluate",
        "Score a run or an export on one split.",
        "evaluation.EvalConfig",
        main="run_dir checkpoint export_dir",
    ),
    "compare": Command("compare", "Set runs side by side.", "evaluation.CompareConfig", "runs"),
    "predict": Command(
        "predict",
        "Give a model's answers for files or folders.",
        "evaluation.PredictConfig",
        "input",
        main="run_dir checkpoint export_dir",
    ),
    "embed": Command("embed", "Write the features of images.", "evaluation.EmbedConfig", "input"),
    "export": Command(
        "export",
        "Publish a checkpoint as a SavedModel, ONNX or LiteRT.",
        "serving.ExportConfig",
        main="export_dir export_format quantize model_name checkpoint force",
    ),
    "doctor": Command("doctor", "Try this machine's devices and libraries, and say what to fix."),
    "cache": Command("cache", "Show or prune converted data and features.", "cache.CacheConfig"),
    "models": Command("models", "List the networks."),
    "recipes": Command("recipes", "List the packaged flagfiles."),
}
