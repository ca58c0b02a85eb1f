"""Which stored settings a repeated command inherits, and which changes it must refuse."""

import itertools
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerastrain.config.data import require_source
from kerastrain.config.flagfile import as_text, layered
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.training import DebugConfig, DeviceConfig, TrainConfig
from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.objects import Objects
from kerastrain.runs.record import RunData

# These describe one process, not the run.
NOT_INHERITED = (*DeviceConfig().values(), *DebugConfig().values(), "max_minutes", "model_version", "force")
_FIXED = (
    *(name for name in ModelConfig().values() if name not in ("pretrained", "synchronized_batch_norm")),
    *Preprocessing().values(),
    *(
        "optimizer",
        "seed",
        "deterministic_ops",
        "lookahead_ramp",
        "fit_head",
        "fit_validation",
        "max_megabytes",
        "max_milliseconds",
        "teacher",
        "unlabelled",
        "distil",
        "best_metric",
    ),
)
# Each of these brings variables, so it may change its value but not be switched on or off.
_SWITCHES = ("ema_decay", "lookahead_steps", "momentum")


@dataclass(frozen=True)
class Request:
    """One `train` command, checked as far as needs neither the data nor TensorFlow."""

    given: Mapping[str, Any]  # by flag name
    config: TrainConfig  # those over the run's stored settings, and over the plain defaults
    objects: Objects

    @classmethod
    def of(cls, given: Mapping[str, Any], objects: Objects) -> "Request":
        if "run_dir" not in given:
            TrainConfig.of(given)  # raises, naming a missing flag
        folder = RunFolder(given["run_dir"])
        folder.require_usable()
        config = TrainConfig.of(inherited(folder, given))
        if not folder.has_begun():
            config.require_paths()
            return cls(given, config, objects)
        # A run that has begun no longer needs the files that it started from.
        if "data" in given:
            require_source("data", config.data)
        if config.export and (given.keys() & config.serving.values() or not folder.has_finished()):
            config.serving.require_paths()
        return cls(given, config, objects)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.config.run_dir)


def inherited(folder: RunFolder, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values over the run's own."""
    if not folder.holds_run():
        return dict(given)
    settings = folder.read_record().settings
    if "data" in given and not folder.has_begun():
        return dict(given)
    stored = {name: value for name, value in settings.items() if name not in NOT_INHERITED}
    return layered(
        stored, {name: value for name, value in given.items() if (name, value) != ("precision", "auto")}
    )


def require_same_run(folder: RunFolder, config: TrainConfig, data: DataSet) -> dict[str, str]:
    """Raises for a change that would make resuming wrong. Returns the other changes, in words, by flag."""
    record = folder.read_record()
    before = record.config
    old, new = before.values(), config.values()
    changes = {
        name: f"--{name} from {as_text(old[name]) or 'none'} to {as_text(new[name]) or 'none'}"
        for name in new
        if new[name] != old[name] and name not in (*NOT_INHERITED, "run_dir", "data")
    }
    refused = [changes[name] for name in _FIXED if name in changes]
    refused += [changes[name] for name in _SWITCHES if bool(old[name]) != bool(new[name])]
    if (old["swa_start"] is None) != (new["swa_start"] is None):
        refused.append(changes["swa_start"])
    if "task" in changes and new["task"] not in ("auto", record.task.name):
        refused.append(changes["task"])
    if "pretrained" in changes and not _same_name(old["pretrained"], new["pretrained"]):
        refused.append(changes["pretrained"])
    if before.length.step_size != config.length.step_size:
        refused.append(
            f"--batch_size times --accumulation_steps from {before.length.step_size} "
            f"to {config.length.step_size}"
        )
    if not refused and (changed := _data_change(record.data, data)):
        words = [
            f"--flagfile={folder.flags}",
            f"--data={config.data}",
            f"--run_dir={_unused_name(folder.path)}",
        ]
        words += [f"--{name}={as_text(new[name])}" for name in changes]
        raise InputError(
            f"{folder.path} holds a run that cannot go on: this command changes {changed}. "
            f"To train on the new data with the same recipe, run:\n  kerastrain train {shlex.join(words)}"
        )
    if refused:
        raise InputError(
            f"{folder.path} holds a run that cannot go on: this command changes {'; '.join(refused)}. "
            f"Undo that, or use a new --run_dir; --pretrained={folder.path} fine-tunes these weights in it."
        )
    changes.pop("pretrained", None)
    return changes


def _unused_name(run: Path) -> Path:
    run = run if run.name not in ("", "..") else run.resolve()
    names = (run.with_name(f"{run.name}-{number}") for number in itertools.count(2))
    return next(name for name in names if not name.exists())


def _same_name(old: str | None, new: str | None) -> bool:
    """Whether two --pretrained values end alike. The weights are not read again, so they may have moved."""
    return old is not None and new is not None and Path(old).name == Path(new).name


def _data_change(stored: RunData, data: DataSet) -> str | None:
    old, new = list(stored.classes), list(data.manifest.classes)
    if old != new:
        added, gone = [name for name in new if name not in old], [name for name in old if name not in new]
        parts = [
            f"{word} {', '.join(names[:5])}" for word, names in (("new:", added), ("gone:", gone)) if names
        ]
        return f"the classes in --data ({'; '.join(parts) or 'their order'})"
    if stored.fingerprint != data.fingerprint:
        return f"the images in --data, or how they are split (the run's own shards were in {stored.path})"
    return None
