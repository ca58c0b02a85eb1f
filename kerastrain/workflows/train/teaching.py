"""Distillation: a teacher answers each whole picture once, and the student learns that from random crops.

Every task's loss takes soft targets, so the answers are mixed into the labels and the step is the usual one.
"""

import dataclasses
import logging

import numpy as np
import tensorflow as tf

from kerastrain.config.training import TrainConfig
from kerastrain.evaluation.examples import computed
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.models.precision import on_cpu
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import Unlabelled
from kerastrain.runs.resuming import Request
from kerastrain.selection.candidates import Job
from kerastrain.selection.settings import settings_for
from kerastrain.selection.table import first_candidate
from kerastrain.workflows import lineage
from kerastrain.workflows.decide import cached_features
from kerastrain.workflows.load import open_run
from kerastrain.workflows.train.frozen import embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan
from kerastrain.workflows.unlabelled import open_unlabelled

log = logging.getLogger(__name__)

_TEACHERS_SHARE = 0.5  # of a labelled image's target
_LEAST_GROUPS = 20  # Fewer cannot tell whether a student is better.


def with_teacher(job: Job, request: Request) -> Job:
    """The job with its unlabelled pictures. A student that no trial can judge is trained as was asked."""
    config, data = request.config, job.data
    if not job.asks_for_student:
        return job
    if config.choice.unlabelled:
        pictures = open_unlabelled(config.choice.unlabelled, data, config.conversion)
        count, found = pictures.manifest.num_examples, pictures.manifest.conversion.found
        log.info(
            "Unlabelled pictures: %d. Left out as unreadable, or like --data's: %d.", count, found - count
        )
        job = dataclasses.replace(job, unlabelled=Unlabelled(count, pictures.fingerprint))
    judges = data.catalog("train").groups[lineage.new_to_teacher(request.folder, config, data)]
    if len(set(judges)) < _LEAST_GROUPS:
        cause = f"Fewer than {_LEAST_GROUPS} training objects are new to the teacher"
    elif request.objects.steer or config.length.max_minutes:
        cause = "A run with --max_minutes or objects of your own has no trials"
    else:
        return job
    log.info("%s, so the student is not compared with plain training.", cause)
    return dataclasses.replace(job, given={"distil": True, "fit_validation": False, **job.given})


def write_lessons(plan: Plan) -> None:
    """Stores a target for each image of `plan.stepped_splits`, and then for each unlabelled picture."""
    teacher, embedder = _teacher(plan)
    parts = [(plan.data, split) for split in plan.stepped_splits]
    parts += [(plan.open_unlabelled(), "train")] if plan.unlabelled.count else []
    answer = teacher.task.decision.served[0]
    batches = (batch for data, split in parts for batch in computed(teacher, data, split, None, embedder))
    targets = np.concatenate([outputs[answer] for outputs, *_ in batches])
    targets = targets[:, [teacher.classes.index(name) for name in plan.task.classes]]
    labels = tf.constant(plan.data.catalog(*plan.stepped_splits).labels, plan.task.targets.dtype)
    own = targets[: len(labels)]
    own += (1 - _TEACHERS_SHARE) * (plan.task.objective.dense(labels, own).numpy() - own)
    Checkpoint({"targets": targets}, {}).write(plan.folder.lessons)


def model_labelled(plan: Plan) -> Plan:
    """The plan for a student's first head, in which the unlabelled pictures have the teacher's labels."""
    data, rows = plan.with_unlabelled()
    answers = Checkpoint.read(plan.folder.lessons).arrays["targets"][-plan.unlabelled.count :]
    if plan.task.decision.classifies:
        answers = answers.round() if plan.task.targets.shape else answers.argmax(1)
    data.catalog("train").labels[-len(answers) :] = answers
    return dataclasses.replace(plan, data=data, rows=rows)


def _teacher(plan: Plan) -> tuple[Predictor, Embedder | None]:
    """The teacher, and the cache of its features. Its heads are fitted to just the student's labels."""
    config, data = plan.config, plan.data
    shared = {flag: config.values()[flag] for flag in ("data", "run_dir", "seed", "fit_validation")}
    if config.choice.teacher is None:
        job = Job(data, {"freeze": "backbone", "epochs": 0}, not on_cpu())
        settings = settings_for(first_candidate(job), job)
        values, reasons = settings.values, settings.reasons
    elif lineage.is_refitted(run := RunFolder(config.choice.teacher), data):
        values, reasons = run.read_record().settings, {}
    else:
        predictor = open_run(run)
        return predictor, cached_features(run.read_record(), predictor)
    heads = Plan(TrainConfig.pick(values | shared), data, reasons, {}, rows=plan.labelled_rows)
    network = fit_frozen(heads, embedder_for(heads)).network()
    preprocessing = heads.config.input.preprocessing
    return Predictor(network, preprocessing, heads.task), Embedder(network, heads.config.model, preprocessing)
