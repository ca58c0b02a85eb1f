"""The public functions. Each takes its command's flags as keyword arguments.

They check their arguments first and only then load TensorFlow, so that a mistake is answered at once.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from kerastrain.config.options import Options
from kerastrain.runtime import load_tensorflow

if TYPE_CHECKING:
    import keras

    from kerastrain.evaluation.scores import Scores
    from kerastrain.records.dataset import DataSet
    from kerastrain.workflows.compare import Comparison
    from kerastrain.workflows.export import Export
    from kerastrain.workflows.inspect import Inspection
    from kerastrain.workflows.predict import Predictions
    from kerastrain.workflows.train.run import Run

PathLike = str | os.PathLike[str]
Config = TypeVar("Config", bound=Options)


def convert(input: PathLike, output: PathLike, **options: Any) -> DataSet:
    """Converts any supported source to a folder of shards."""
    from kerastrain.config.data import ConvertConfig
    from kerastrain.workflows.convert import run

    return run(_checked(ConvertConfig, input=input, output=output, **options))


def inspect(data: PathLike, **options: Any) -> Inspection:
    """Counts, checks and pictures a data set."""
    from kerastrain.config.inspect import InspectConfig

    config = _checked(InspectConfig, data=data, **options)
    load_tensorflow()
    from kerastrain.workflows.inspect import run

    return run(config)


def train(
    data: PathLike | None = None,
    run_dir: PathLike | None = None,
    *,
    callbacks: Sequence[keras.callbacks.Callback | str] = (),
    **options: Any,
) -> Run:
    """Trains, evaluates, exports and reports; resumes when `run_dir` holds a run.

    `recipe=NAME` and `flagfile=PATH` give values that the other arguments override.
    """
    from kerastrain.config.flagfile import with_files
    from kerastrain.config.training import TrainConfig
    from kerastrain.runs.resuming import checked

    named = [callback for callback in callbacks if isinstance(callback, str)]
    main = {"data": data, "run_dir": run_dir, "callbacks": named}
    options |= {name: value for name, value in main.items() if value not in (None, [])}
    given = with_files(options, {flag.name: flag for flag in TrainConfig.flags()})
    config = checked(given)
    load_tensorflow()
    from kerastrain.workflows.train.run import run

    return run(config, given, [callback for callback in callbacks if not isinstance(callback, str)])


def evaluate(run_dir: PathLike | None = None, **options: Any) -> Scores:
    """Scores a run's checkpoint, or an export, on one split."""
    from kerastrain.config.evaluation import EvalConfig

    config = _checked(EvalConfig, run_dir=run_dir, **options)
    load_tensorflow()
    from kerastrain.workflows.evaluate import run

    return run(config)


def compare(runs: Sequence[PathLike], **options: Any) -> Comparison:
    """Sets runs side by side and tests their differences in accuracy."""
    from kerastrain.config.evaluation import CompareConfig
    from kerastrain.workflows.compare import run

    return run(_checked(CompareConfig, runs=runs, **options))


def predict(input: PathLike | Sequence[PathLike], **options: Any) -> Predictions:
    """Classifies files, folders or lists of files, with `run_dir` or `export_dir`."""
    from kerastrain.config.evaluation import PredictConfig

    config = _checked(PredictConfig, input=input, **options)
    load_tensorflow()
    from kerastrain.workflows.predict import run

    return run(config)


def export(run_dir: PathLike, **options: Any) -> Export:
    """Publishes a checkpoint as a new, verified SavedModel version."""
    from kerastrain.config.serving import ExportConfig

    config = _checked(ExportConfig, run_dir=run_dir, **options)
    load_tensorflow()
    from kerastrain.workflows.export import run

    return run(config)


def _checked(kind: type[Config], **values: Any) -> Config:
    config = kind.of(values)
    config.require_paths()
    return config
