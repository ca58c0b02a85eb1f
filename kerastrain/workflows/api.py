"""The public functions. Each takes its command's flags as keyword arguments.

`recipe=NAME` and `flagfile=PATH` give values that the other arguments override.
They check their arguments first and only then load TensorFlow, so that a mistake is answered at once.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kerastrain import ray_workers, storage
from kerastrain.config.flagfile import with_files
from kerastrain.config.options import Options
from kerastrain.errors import require_extra
from kerastrain.runtime import load_tensorflow

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from kerastrain.evaluation.results import Evaluation
    from kerastrain.inference.predictor import Predictor
    from kerastrain.records.dataset import DataSet
    from kerastrain.workflows.audit import Audit
    from kerastrain.workflows.cache import Cache
    from kerastrain.workflows.compare import Comparison
    from kerastrain.workflows.doctor import Diagnosis
    from kerastrain.workflows.embed import Embeddings
    from kerastrain.workflows.export import Export
    from kerastrain.workflows.inspect import Inspection
    from kerastrain.workflows.label import Offered
    from kerastrain.workflows.predict import Predictions
    from kerastrain.workflows.train.finish import Run

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Config = TypeVar("Config", bound=Options)


@storage.holding()
def convert(input: PathLike | None = None, output: PathLike | None = None, **options: Any) -> DataSet:
    """Converts any supported source to a folder of shards."""
    from kerastrain.config.data import ConvertConfig
    from kerastrain.workflows.convert import run

    config = _checked(ConvertConfig, options, input=input, output=output)
    with ray_workers.connected(config.cluster):
        return run(config)


@storage.holding()
def inspect(data: Any = None, **options: Any) -> Inspection:
    """Counts, checks and pictures a data set."""
    from kerastrain.config.inspect import InspectConfig

    given = _given(InspectConfig, options, data=_source(data))
    config = _checked(InspectConfig, given)
    load_tensorflow()
    from kerastrain.workflows.inspect import run

    return run(config, given)


@storage.holding()
def audit(data: Any = None, output: PathLike | None = None, **options: Any) -> Audit:
    """Looks for wrong labels, copies and outliers, and writes audit.csv and audit.html."""
    from kerastrain.config.audit import AuditConfig

    given = _given(AuditConfig, options, data=_source(data), output=output)
    config = _checked(AuditConfig, given)
    load_tensorflow()
    from kerastrain.workflows.audit import run

    return run(config, given)


@storage.holding()
def label(input: PathLike | None = None, output: PathLike | None = None, **options: Any) -> Offered:
    """Picks the pictures of a folder to label next, and writes next.csv and label.html."""
    from kerastrain.config.labelling import LabelConfig

    config = _checked(LabelConfig, options, input=input, output=output)
    load_tensorflow()
    from kerastrain.workflows.label import run

    return run(config)


@storage.holding()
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

    `data` may also be a converted data set or arrays, and `model`, `loss` and `optimizer` may be objects;
    see docs/python.md. Without `run_dir`, the run goes to a new folder in `runs/`, which the result names.
    """
    from kerastrain.config.training import TrainConfig
    from kerastrain.runs import objects
    from kerastrain.runs.folder import RunFolder
    from kerastrain.runs.resuming import Request

    parts = {
        name: options.pop(name) for name in ("model", "loss", "optimizer") if _is_object(options.get(name))
    }
    callbacks = [callbacks] if isinstance(callbacks, str) else callbacks
    others = [callback for callback in callbacks if not isinstance(callback, str)]
    passed = objects.Objects(**parts, metrics=metrics, augment=augment, callbacks=others)
    named = [callback for callback in callbacks if isinstance(callback, str)]
    main = {"run_dir": run_dir, "callbacks": named or None, "data": getattr(data, "folder", data)}
    arrays = main.pop("data") if _is_object(main["data"]) else None
    given = _given(TrainConfig, options, **main)
    with contextlib.ExitStack() as stack:
        if "run_dir" not in given:
            given["run_dir"] = stack.enter_context(_new_run_folder())
        if arrays is not None:
            folder = RunFolder(TrainConfig.pick(given | {"data": "arrays"}).run_dir)
            folder.require_usable()
            given["data"] = f"{objects.store_arrays(folder, arrays)}"
        if passed.model is not None:
            load_tensorflow()
            given = objects.model_flags(passed.model) | given
        request = Request.of(given, passed)
        stack.enter_context(ray_workers.connected(request.config.devices.cluster))
        load_tensorflow()
        from kerastrain.workflows.train.run import run

        return run(request)


def dataset(
    data: Any = None, split: str | None = None, batch_size: int | None = None, **options: Any
) -> tf.data.Dataset:
    """Returns one epoch of normalised `(images, targets)` for Keras's `fit`. `data` is as for `train`.

    The training split is shuffled anew for each pass, and augmented as the flags say.
    """
    from kerastrain.config.training import DatasetConfig

    with storage.holding() as holds:
        given = _given(DatasetConfig, options, data=_source(data), split=split, batch_size=batch_size)
        config = _checked(DatasetConfig, given)
        load_tensorflow()
        from kerastrain.workflows.dataset import run

        batches = run(config, given)
        weakref.finalize(batches, holds.pop_all().close)  # It reads the cache for as long as it lives.
    return batches


@storage.holding()
def load(path: PathLike, *, checkpoint: str = "auto", model: Any = None) -> Predictor:
    """Opens a run or an export, to predict and embed. `model` is only for a run that could not store it."""
    from kerastrain.config.evaluation import PredictorConfig
    from kerastrain.runs.folder import RunFolder

    place = storage.locate("run_dir", os.fspath(path))
    storage.require_path("run_dir", place, fetch=False)
    flag = "run_dir" if storage.exists(RunFolder(place).record) else "export_dir"
    config = _checked(PredictorConfig, {flag: place, "checkpoint": checkpoint})
    from kerastrain.workflows.load import open_predictor

    return open_predictor(config, model)


@storage.holding()
def evaluate(
    run_dir: PathLike | None = None, *, data: Any = None, model: Any = None, **options: Any
) -> Evaluation:
    """Scores a run's checkpoint, or an export, on one split. `data` takes what `train`'s does."""
    from kerastrain.config.evaluation import EvalConfig

    config = _checked(EvalConfig, options, run_dir=run_dir, data=_source(data))
    load_tensorflow()
    from kerastrain.workflows.evaluate import run

    return run(config, model)


@storage.holding()
def compare(runs: Sequence[PathLike] | None = None, **options: Any) -> Comparison:
    """Sets runs side by side and tests their differences in score."""
    from kerastrain.config.evaluation import CompareConfig
    from kerastrain.workflows.compare import run

    return run(_checked(CompareConfig, options, runs=runs))


@storage.holding()
def predict(
    input: PathLike | Sequence[PathLike] | None = None, *, model: Any = None, **options: Any
) -> Predictions:
    """Answers for files, folders or lists of files, with `run_dir` or `export_dir`."""
    from kerastrain.config.evaluation import PredictConfig

    config = _checked(PredictConfig, options, input=input)
    from kerastrain.workflows.predict import run

    with ray_workers.connected(config.cluster):
        return run(config, model)


@storage.holding()
def embed(
    input: PathLike | Sequence[PathLike] | None = None, *, model: Any = None, **options: Any
) -> Embeddings:
    """Gives the features of image files, from `run_dir` or `pretrained`, and writes them to any `output`."""
    from kerastrain.config.evaluation import EmbedConfig

    config = _checked(EmbedConfig, options, input=input)
    load_tensorflow()
    from kerastrain.workflows.embed import run

    with ray_workers.connected(config.cluster):
        return run(config, model)


def cache(**options: Any) -> Cache:
    """Lists the cache folder, after deleting what has been unused for `prune_days`."""
    from kerastrain.config.cache import CacheConfig
    from kerastrain.workflows.cache import run

    return run(_checked(CacheConfig, options))


@storage.holding()
def export(run_dir: PathLike | None = None, *, model: Any = None, **options: Any) -> Export:
    """Publishes a checkpoint as a new, checked version in each `export_format`."""
    from kerastrain.config.serving import ExportConfig

    config = _checked(ExportConfig, options, run_dir=run_dir)
    load_tensorflow()
    from kerastrain.workflows.export import run

    return run(config, model)


def doctor() -> Diagnosis:
    """Tries this machine's devices and libraries, a mixed-precision step and an export."""
    from kerastrain.workflows.doctor import Diagnosis, examine

    return Diagnosis(list(examine()))


def _given(kind: type[Options], options: dict[str, Any], **main: Any) -> dict[str, Any]:
    """Returns the typed values by flag name. A `main` argument that is None was left out."""
    given = with_files(options | {name: value for name, value in main.items() if value is not None}, kind)
    if given.get("cluster"):
        require_extra("--cluster", "ray", "ray")
    return given


def _checked(kind: type[Config], options: dict[str, Any], **main: Any) -> Config:
    config = kind.of(_given(kind, options, **main))
    config.require_paths()
    return config


def _source(data: Any) -> PathLike | None:
    """Returns `data` as a flag's value. Arrays go to the cache by their content, and so convert only once."""
    if not _is_object(source := getattr(data, "folder", data)):
        return source
    from kerastrain.records.cache import data_folder
    from kerastrain.records.dataset import file_sha256
    from kerastrain.runs.objects import save_arrays

    with tempfile.TemporaryDirectory() as scratch:
        save_arrays(data, saved := Path(scratch, "arrays.npz"))
        digest = file_sha256(saved)
        kept = data_folder() / f"given-{digest[:20]}" / saved.name
        storage.hold(kept.parent)
        if not (kept.is_file() and file_sha256(kept) == digest):
            with storage.publishing(kept) as partial:
                shutil.move(saved, partial)
    return kept


@contextlib.contextmanager
def _new_run_folder() -> Iterator[Path]:
    """Makes the next numbered folder in `runs/`, and removes it again if the run puts nothing there."""
    parent = Path("runs").absolute()
    storage.require_writable("run_dir", parent)
    numbers = [int(name[4:]) for name in storage.names(parent) if re.fullmatch(r"run-[0-9]+", name)]
    for number in itertools.count(max(numbers, default=0) + 1):
        with contextlib.suppress(FileExistsError):  # Another program took it just now.
            (folder := parent / f"run-{number}").mkdir(parents=True)
            break
    log.info("The run is kept in %s. Give that as run_dir to go on with it.", folder)
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _is_object(value: Any) -> bool:
    """Whether an argument is more than a flag's value."""
    return not isinstance(value, str | os.PathLike | int | float | None)
