"""Settles every setting of a run before it starts, and records them in the run folder."""

import dataclasses
import importlib.metadata
import logging
import platform
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain import storage
from kerastrain.config.data import is_named
from kerastrain.config.flagfile import as_flagfile, as_text
from kerastrain.config.model import is_path
from kerastrain.config.optimization import LossConfig, OptimizerConfig, ScheduleConfig
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError
from kerastrain.models.precision import on_cpu
from kerastrain.records.dataset import DataSet
from kerastrain.runs import resuming
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.objects import Objects
from kerastrain.runs.record import Devices, Progress, RunData, RunRecord, Trial, Unlabelled
from kerastrain.runtime import cores
from kerastrain.selection.candidates import Candidate, Job, has_spare_validation
from kerastrain.selection.settings import settings_for
from kerastrain.storage import Location
from kerastrain.tasks import Task
from kerastrain.training.strategy import Cluster
from kerastrain.version import VERSION
from kerastrain.workflows import lineage
from kerastrain.workflows.convert import advice_for_validation
from kerastrain.workflows.export import require_exportable
from kerastrain.workflows.unlabelled import open_unlabelled

log = logging.getLogger(__name__)

# The flags that an object stands in for.
_REPLACED = {
    "loss": (*LossConfig().values(),),
    "optimizer": (*OptimizerConfig().values(), *ScheduleConfig().values()),
}
# The picks that a person may want to overrule. The report gives the others.
_ANNOUNCED = (
    *("pretrained", "model", "freeze", "train_blocks", "distil", "precision"),
    *("image_size", "resize", "crop", "flip", "epochs", "batch_size", "optimizer", "learning_rate"),
)


@dataclass(frozen=True)
class Plan:
    config: TrainConfig
    data: DataSet
    reasons: dict[str, str]  # why we picked a flag's value
    changes: dict[str, str]  # how this command differs from the stored run
    objects: Objects = Objects()
    rows: np.ndarray | None = None  # the only training images to learn from, in a trial
    trials: tuple[Trial, ...] = ()  # what the search tried
    search_seconds: float = 0.0
    unlabelled: Unlabelled = Unlabelled()  # none, unless it is a student's plan

    @property
    def task(self) -> Task:
        return self.data.manifest.task.trained_with(self.config.loss)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.config.run_dir)

    @property
    def labelled_rows(self) -> np.ndarray:
        counts = (self.data.manifest.splits[split].num_examples for split in self.stepped_splits)
        return np.arange(sum(counts)) if self.rows is None else self.rows

    @property
    def examples(self) -> int:
        return len(self.labelled_rows) + self.unlabelled.count

    @property
    def stepped_splits(self) -> tuple[str, ...]:
        """The splits that steps learn from. `rows` count through them in this order."""
        both = self.config.choice.fit_validation and "validation" in self.data.manifest.splits
        return ("train", "validation") if both else ("train",)

    @property
    def validates(self) -> bool:
        return "validation" in self.data.manifest.splits and not self.config.choice.fit_validation

    @property
    def fitted_splits(self) -> tuple[str, ...]:
        """The splits that the weights learn from. A head alone picks no checkpoint, so it needs no others."""
        spare = self.total_steps == 0 and has_spare_validation(self.data, self.config.eval_split)
        return ("train", "validation") if spare else self.stepped_splits

    @property
    def steps_per_epoch(self) -> int:
        return self.examples // self.config.length.step_size

    @property
    def total_steps(self) -> int:
        length = self.config.length
        if length.steps or not length.epochs:
            return length.steps or 0
        return max(1, round(length.epochs * self.steps_per_epoch))

    @property
    def eval_split(self) -> str | None:
        wanted = self.config.eval_split
        if wanted == "auto":
            return next(name for name in ("test", "validation", "train") if name in self.data.manifest.splits)
        return None if wanted == "none" else wanted

    def with_unlabelled(self) -> tuple[DataSet, np.ndarray]:
        """One training split of the stepped splits and the unlabelled pictures, and the rows to learn."""
        labelled = self.data.joined(*self.stepped_splits)
        others = labelled.manifest.splits["train"].num_examples + np.arange(self.unlabelled.count)
        return labelled.followed_by(self.open_unlabelled()), np.append(self.labelled_rows, others)

    def open_unlabelled(self) -> DataSet:
        folder = self.config.choice.unlabelled
        assert folder is not None
        pictures = open_unlabelled(folder, self.data, self.config.conversion)
        if pictures.fingerprint != self.unlabelled.fingerprint:
            raise InputError(
                f"The pictures in {folder} have changed since the run began. Put them back, or use a new "
                "--run_dir."
            )
        return pictures


def job_for(request: resuming.Request, data: DataSet, cluster: Cluster) -> Job:
    """What a new run's model is chosen for. Objects count as the flags that they imply."""
    given, objects = _flags(request, data), request.objects
    if objects.augment is not None:
        given.setdefault("freeze", "none")
    if objects.steer:
        given.setdefault("fit_head", False)
    if cluster.workers > 1 and not (given.get("teacher") or given.get("unlabelled")):
        given.setdefault("distil", False)  # Only the chief would have the lessons.
    return Job(data, given, not on_cpu(), cluster.replicas)


def new_plan(request: resuming.Request, job: Job, candidate: Candidate, cluster: Cluster) -> Plan:
    settings, replaced = settings_for(candidate, job), _replaced_flags(request.objects)
    reasons = {flag: reason for flag, reason in settings.reasons.items() if flag not in replaced}
    config = _settled(settings.values, job.examples)
    unlabelled = job.unlabelled if config.choice.distil else Unlabelled()
    plan = Plan(config, job.data, reasons, {}, request.objects, unlabelled=unlabelled)
    if config.model.freeze == "backbone" and (config.input != config.input_in_effect or plan.objects.augment):
        raise InputError(
            "--freeze=backbone computes each image's features once, so augmentation would have no effect. "
            "Drop the crop, flip and augmentation settings, or use --freeze=none."
        )
    _check(plan, cluster)
    return plan


def resumed_plan(request: resuming.Request, data: DataSet, cluster: Cluster) -> Plan:
    folder = request.folder
    config = _settled(_flags(request, data), data.require_split("train").num_examples)
    changes = resuming.require_same_run(folder, config, data)
    request.objects.require_same(folder)
    stored = folder.read_record()
    plan = Plan(config, data, stored.choices, changes, request.objects, unlabelled=stored.data.unlabelled)
    _check(plan, cluster)
    return plan


def _flags(request: resuming.Request, data: DataSet) -> dict[str, Any]:
    """The user's flags over the stored ones. The caller holds the run's lock, so those are read again."""
    data.require_split("train")
    data.manifest.task.require_flags(request.given)
    data.manifest.task.objective.require_learnable()
    for flag, name in _replaced_flags(request.objects).items():
        if flag in request.given:
            raise InputError(f"{flag} has no effect on an object given as {name}=. Set it on the object.")
    return resuming.inherited(request.folder, request.given)


def _replaced_flags(objects: Objects) -> dict[str, str]:
    """The name of the object that stands in for each flag."""
    return {flag: name for name in objects.present() for flag in _REPLACED.get(name, ())}


def announce(plan: Plan, cluster: Cluster) -> None:
    manifest, values = plan.data.manifest, plan.config.values()
    counts = ", ".join(f"{split.num_examples:,} {name}" for name, split in manifest.splits.items())
    if plan.rows is not None:
        return
    log.info("Data: %s; images: %s.", plan.task.targets.counted, counts)
    picked = [f"--{name}={as_text(values[name])}" for name in _ANNOUNCED if plan.reasons.get(name)]
    if picked and not plan.folder.has_begun():
        log.info("Picked (the report says why): %s", shlex.join(picked))
    if plan.changes:
        log.info("This command changes %s.", "; ".join(plan.changes.values()))
    if plan.total_steps == 0:
        return
    devices = _devices(cluster)
    where = f"{cluster.replicas} x {devices.kind} ({cluster.kind})" if cluster.replicas > 1 else devices.kind
    log.info(
        "Training %s in %s on %s: %s steps of %d images, %s to an epoch.",
        *(values["model"], plan.config.step.policy, where),
        *(f"{plan.total_steps:,}", plan.config.length.step_size, f"{plan.steps_per_epoch:,}"),
    )


def record_request(request: resuming.Request, plan: Plan) -> None:
    """Stores only the user's own flags, so that a run which is killed in its search repeats the search."""
    given, settled = resuming.inherited(plan.folder, request.given), plan.config.values()
    RunRecord(settings={name: settled[name] for name in given}, data=_run_data(plan)).write(
        plan.folder.record
    )


def _run_data(plan: Plan) -> RunData:
    data, manifest = plan.data, plan.data.manifest
    return RunData(
        Location.of(data.folder).address,
        data.fingerprint,
        manifest.classes,
        plan.task.to_json(),
        plan.fitted_splits,
        manifest.pixel_range,
        basic_dicom=manifest.basic_dicom,
        unlabelled=plan.unlabelled,
    )


def record(plan: Plan, cluster: Cluster, step: int) -> None:
    unused = plan.task.objective.unused_flags
    settings = {name: value for name, value in plan.config.values().items() if name not in unused}
    data, stored = plan.data, _run_data(plan)
    libraries = {name: importlib.metadata.version(name) for name in ("keras", "numpy")}
    versions = {"kerastrain": VERSION, "python": platform.python_version(), "tensorflow": tf.__version__}
    if plan.folder.has_begun():
        earlier = plan.folder.read_record()
        stored = dataclasses.replace(earlier.data, path=stored.path)
    else:
        earlier = RunRecord(
            settings=settings,
            data=stored,
            objects=plan.objects.to_json(),
            object_digests=plan.objects.digests(),
            candidates=plan.trials,
        )
        pictures = plan.open_unlabelled() if plan.unlabelled.count else None
        teacher = plan.config.choice.teacher if plan.rows is None else None  # A trial's list is never read.
        lineage.remember(
            plan.folder, data, plan.config.model.pretrained, plan.fitted_splits, teacher, pictures
        )
    dataclasses.replace(
        earlier,
        versions=versions | libraries,
        devices=_devices(cluster),
        choices=plan.reasons,
        settings=settings,
        data=stored,
        progress=Progress(step, plan.total_steps, plan.steps_per_epoch),
    ).write(plan.folder.record)
    repeats = {name: value for name, value in settings.items() if name not in resuming.NOT_INHERITED}
    heading = "# Every setting of this run. Add a new --run_dir after --flagfile to repeat it.\n"
    storage.write_text(plan.folder.flags, heading + as_flagfile(repeats))


def _settled(values: Mapping[str, Any], examples: int) -> TrainConfig:
    """With absolute paths, so that the run resumes from any folder, and a batch that the data can fill."""
    config = TrainConfig.of(values)
    settled = config.values()
    paths = [flag.name for flag in config.flags() if flag.hint == Path | None]
    if not is_named(config.data):
        paths.append("data")
    if config.model.pretrained and is_path(config.model.pretrained):
        paths.append("pretrained")
    settled |= {name: Location.of(settled[name]).resolve() for name in paths if settled[name]}
    if config.length.step_size > examples >= config.length.accumulation_steps:
        settled["batch_size"] = examples // config.length.accumulation_steps
        log.warning("There are only %d training images, so --batch_size=%d.", examples, settled["batch_size"])
    return TrainConfig.of(settled)


def _check(plan: Plan, cluster: Cluster) -> None:
    config, length, replicas = plan.config, plan.config.length, cluster.replicas
    if config.choice.distil and (config.model.freeze == "backbone" or not plan.total_steps):
        raise InputError(
            "A teacher is for steps that train the backbone, and this run takes none. Drop --teacher, "
            "--unlabelled and --distil, or the flags that rule such steps out."
        )
    if config.choice.distil and cluster.workers > 1:
        raise InputError("A student learns on one machine. Drop TF_CONFIG, or --teacher and --unlabelled.")
    if plan.total_steps == 0 and not config.choice.fit_head:
        raise InputError("--epochs=0 trains nothing. Raise it, or add --fit_head to fit only the head.")
    if plan.total_steps and not plan.task.objective.learns_labels:
        raise InputError("Good parts are learnt in one pass. Drop --epochs and --steps.")
    if plan.steps_per_epoch == 0:
        raise InputError(
            f"--accumulation_steps={length.accumulation_steps} is more than the {plan.examples} training "
            "images. Lower it."
        )
    if length.batch_size % replicas:
        raise InputError(
            f"--batch_size={length.batch_size} does not divide among {replicas} devices. "
            f"Use --batch_size={max(1, length.batch_size // replicas) * replicas}."
        )
    plan.task.decision.require(config.decisions)
    metric = plan.task.objective.best_metric(config.checkpoints.best_metric)
    picks = plan.total_steps and plan.validates
    if config.checkpoints.best_metric != "auto" and not picks and not plan.folder.holds_run():
        log.warning("--best_metric=%s has no effect: this run validates no checkpoints.", metric)
    if config.choice.fit_validation and plan.eval_split == "validation":
        raise InputError("--fit_validation would train on the images that give the score. Drop the flag.")
    if not plan.validates:
        folded = config.choice.folds or config.choice.fit_validation or plan.total_steps == 0
        needs = {
            "target_recall": config.decisions.target_recall and not folded,
            "target_precision": config.decisions.target_precision and not folded,
            "early_stopping_patience": length.early_stopping_patience,
            "checkpoint=best": config.serving.checkpoint == "best",
        }
        for flag in (flag for flag, used in needs.items() if used):
            fix = (
                "Use --nofit_validation"
                if config.choice.fit_validation
                else advice_for_validation(config.data)
            )
            raise InputError(f"--{flag} needs a validation split. {fix}, or drop the flag.")
    if plan.eval_split:
        plan.data.require_split(plan.eval_split)
    if config.export:
        require_exportable(plan.task, config.input.preprocessing, config.serving)


def _devices(cluster: Cluster) -> Devices:
    gpus = tf.config.get_visible_devices("GPU")
    kind = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else "CPU"
    return Devices(kind, cores(), cluster.kind, cluster.replicas, cluster.workers)
