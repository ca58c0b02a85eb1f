"""The public functions. Each takes its command's flags as keyword arguments.

They check their arguments first and only then load TensorFlow, so that a mistake is answered at once.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kerastrain.config.options import Options, require_path
from kerastrain.runtime import load_tensorflow

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from kerastrain.inference.predictor import Predictor
    from kerastrain.records.dataset import DataSet
    from kerastrain.tasks.single_label.scores import Scores
    from kerastrain.workflows.compare import Comparison
    from kerastrain.workflows.export import Export
    from kerastrain.workflows.inspect import Inspection
    from kerastrain.workflows.predict import Predictions
    from kerastrain.workflows.train.finish import Run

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
    data: Any = None,
    run_dir: PathLike | None = None,
    *,
    callbacks: Sequence[keras.callbacks.Callback | str] = (),
    metrics: Any = None,
    augment: Any = None,
    **options: Any,
) -> Run:
    """Trains, evaluates, exports and reports; resumes when `run_dir` holds a run.

    `recipe=NAME` and `flagfile=PATH` give values that the other arguments override. `data` may also be a
    converted data set or arrays, and `model`, `loss` and `optimizer` may be objects; see docs/python.md.
    """
    from kerastrain.config.flagfile import with_files
    from kerastrain.config.training import TrainConfig
    from kerastrain.runs import objects
    from kerastrain.runs.folder import RunFolder
    from kerastrain.runs.resuming import Request

    parts = {
        name: options.pop(name) for name in ("model", "loss", "optimizer") if _is_object(options.get(name))
    }
    others = [callback for callback in callbacks if not isinstance(callback, str)]
    passed = objects.Objects(**parts, metrics=metrics, augment=augment, callbacks=others)
    named = [callback for callback in callbacks if isinstance(callback, str)]
    main = {"run_dir": run_dir, "callbacks": named, "data": getattr(data, "folder", data)}
    arrays = main.pop("data") if _is_object(main["data"]) else None
    options |= {name: value for name, value in main.items() if value not in (None, [])}
    given = with_files(options, TrainConfig)
    if arrays is not None:
        folder = RunFolder(TrainConfig.pick(given | {"data": "arrays"}).run_dir)
        folder.require_usable()
        given["data"] = str(objects.store_arrays(folder, arrays))
    if passed.model is not None:
        load_tensorflow()
        given = objects.model_flags(passed.model) | given
    request = Request.of(given, passed)
    load_tensorflow()
    from kerastrain.workflows.train.run import run

    return run(request)


def dataset(
    data: PathLike | DataSet, split: str = "train", batch_size: int = 32, **options: Any
) -> tf.data.Dataset:
    """One epoch of normalised `(images, targets)`, which Keras's `fit` accepts.

    The training split is shuffled anew for each pass, and augmented as the flags say.
    """
    from kerastrain.config.training import DatasetConfig

    source = getattr(data, "folder", data)
    config = _checked(DatasetConfig, data=source, split=split, batch_size=batch_size, **options)
    load_tensorflow()
    from kerastrain.workflows.dataset import run

    return run(config, {name: value for name, value in config.input.values().items() if name in options})


def load(path: PathLike, *, checkpoint: str = "auto", model: Any = None) -> Predictor:
    """Opens a run or an export, to predict and embed. `model` is only for a run that could not store it."""
    from kerastrain.config.evaluation import PredictorConfig
    from kerastrain.runs.folder import RunFolder

    place = Path(path).expanduser()
    require_path("run_dir", place)
    flag = "run_dir" if RunFolder(place).holds_run() else "export_dir"
    config = _checked(PredictorConfig, checkpoint=checkpoint, **{flag: place})
    load_tensorflow()
    from kerastrain.workflows.load import open_predictor

    return open_predictor(config, model)


def evaluate(run_dir: PathLike | None = None, *, model: Any = None, **options: Any) -> Scores:
    """Scores a run's checkpoint, or an export, on one split."""
    from kerastrain.config.evaluation import EvalConfig

    config = _checked(EvalConfig, run_dir=run_dir, **options)
    load_tensorflow()
    from kerastrain.workflows.evaluate import run

    return run(config, model)


def compare(runs: Sequence[PathLike], **options: Any) -> Comparison:
    """Sets runs side by side and tests their differences in accuracy."""
    from kerastrain.config.evaluation import CompareConfig
    from kerastrain.workflows.compare import run

    return run(_checked(CompareConfig, runs=runs, **options))


def predict(input: PathLike | Sequence[PathLike], *, model: Any = None, **options: Any) -> Predictions:
    """Classifies files, folders or lists of files, with `run_dir` or `export_dir`."""
    from kerastrain.config.evaluation import PredictConfig

    config = _checked(PredictConfig, input=input, **options)
    load_tensorflow()
    from kerastrain.workflows.predict import run

    return run(config, model)


def export(run_dir: PathLike, *, model: Any = None, **options: Any) -> Export:
    """Publishes a checkpoint as a new, verified SavedModel version."""
    from kerastrain.config.serving import ExportConfig

    config = _checked(ExportConfig, run_dir=run_dir, **options)
    load_tensorflow()
    from kerastrain.workflows.export import run

    return run(config, model)


def _checked(kind: type[Config], **values: Any) -> Config:
    config = kind.of(values)
    config.require_paths()
    return config


def _is_object(value: Any) -> bool:
    """Whether an argument is more than a flag's value."""
    return not isinstance(value, str | os.PathLike | int | float | None)
