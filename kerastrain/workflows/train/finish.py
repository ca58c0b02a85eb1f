"""Evaluates and exports a trained run. Every part can be repeated, so a killed run just does them again."""

import dataclasses
import functools
import logging
from dataclasses import dataclass, field
from pathlib import Path

from kerastrain import storage
from kerastrain.errors import KerastrainError
from kerastrain.evaluation.expected import Expected
from kerastrain.evaluation.results import (
    REPORT_NAME,
    SCORES_NAME,
    Evaluation,
    StoredEvaluation,
    read_evaluation,
)
from kerastrain.inference.decisions import path_of
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.reports.expected import statement
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import Results, State
from kerastrain.serving.versions import VersionTaken
from kerastrain.storage import Location
from kerastrain.workflows.decide import cached_features, decide, wants_decisions
from kerastrain.workflows.evaluate import evaluate_own
from kerastrain.workflows.export import Export, publish, quantizer_for
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What `train` returns. On a worker other than the chief, it has no results."""

    run_dir: Path
    state: State  # "finished" or "paused"
    step: int
    total_steps: int
    scores: Evaluation | StoredEvaluation | None = None  # what `eval.json` holds
    export_path: Path | None = None
    export: Export | None = field(default=None, repr=False)  # set only by the call that exported

    @property
    def expected(self) -> Expected | None:
        """The one score to quote, for any task, with its interval and what it rests on."""
        return self.scores.expected if self.scores else None

    @property
    def accuracy(self) -> float | None:
        """The accuracy on the scored split, where the task has one. It may rest on less than `expected`."""
        return getattr(self.scores, "accuracy", None)

    @property
    def history(self) -> dict[str, list[float | None]]:
        """Each metric's value after every epoch, those before a resume included, as Keras's `fit` gives them.

        An epoch that was not validated has None for the `val_` metrics. A fitted head has no epochs.
        """
        epochs = [row for row in RunFolder(self.run_dir).read_metrics() if row["kind"] == "epoch"]
        names = dict.fromkeys(name for row in epochs for name in row if name != "kind")
        return {name: [row.get(name) for row in epochs] for name in names}


def finish(plan: Plan, run: Run) -> Run:
    config, folder = plan.config, plan.folder
    folder.note_progress(run.step, "trained" if run.state == "finished" else "paused")
    if plan.eval_split or config.export:
        checkpoint = config.serving.checkpoint
        unvalidated = checkpoint == "best" and not folder.checkpoints.best.exists()
        predictor = Predictor.of_run(folder, "last" if unvalidated else checkpoint, plan.objects.model)
        embedder = cached_features(folder.read_record(), predictor)
        predictor = _decided(plan, predictor, embedder)
    if plan.eval_split:
        scores = evaluate_own(folder, predictor, plan.data, plan.eval_split, folder.path, embedder)
        run = dataclasses.replace(run, scores=scores)
    if config.export:
        try:
            export = _export(plan, predictor)
        except KerastrainError as refusal:
            folder.update_record(results=Results(run.accuracy))
            if run.scores:
                log.info("%s. Report: %s", statement(run.scores), folder.path / REPORT_NAME)
            refusal.args = (f"{refusal} The run is kept in {folder.path}, and will not be trained again.",)
            raise
        run = dataclasses.replace(run, export=export, export_path=export.path)
    address = Location.of(run.export_path).address if run.export_path else None
    folder.note_progress(run.step, run.state, results=Results(run.accuracy, address))
    return run


def finished_earlier(plan: Plan) -> Run:
    """The result of a run that has nothing left to do."""
    stored, path = plan.folder.read_record(), plan.folder.path
    log.info("The run in %s has finished. To train on, raise --epochs or --steps.", path)
    scores = read_evaluation(path) if plan.eval_split and (path / SCORES_NAME).exists() else None
    export_path = Location.of(stored.results.export) if stored.results.export else None
    return Run(path, "finished", stored.progress.step, plan.total_steps, scores, export_path)


def _decided(plan: Plan, predictor: Predictor, embedder: Embedder | None) -> Predictor:
    """Fits the decisions anew, since --folds may have added to what they rest on, and drops older ones."""
    folder = plan.folder
    if not wants_decisions(folder.read_record()):
        return predictor
    decisions = decide(folder, predictor, plan.data, embedder, plan.objects.model)
    decisions.write(path := path_of(folder, predictor))
    for other in set(folder.decisions.iterdir()) - {path}:
        storage.remove(other)
    return decisions.applied_to(predictor)


def _export(plan: Plan, predictor: Predictor) -> Export:
    serving, default_dir = plan.config.serving, plan.folder.export
    quantizer = quantizer_for(plan.folder, predictor, serving)
    published = functools.partial(publish, reuse=True, quantizer=quantizer, budget=plan.config.choice)
    try:
        return published(predictor, serving, default_dir)
    except VersionTaken:
        log.warning("Version %d holds other weights, so these get the next number.", serving.model_version)
    serving = dataclasses.replace(serving, model_version=None)
    return published(predictor, serving, default_dir)
