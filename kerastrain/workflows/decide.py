"""Fits a run's calibration, thresholds and familiarity to images that its weights did not learn from."""

import dataclasses
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain.config.decisions import DecisionConfig
from kerastrain.errors import InputError
from kerastrain.evaluation.cross_validation import FoldedLogits
from kerastrain.evaluation.examples import computed
from kerastrain.evidence import taking_turns
from kerastrain.inference.decisions import Decisions
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.familiarity import IMAGES_PER_CENTRE, MOST_IMAGES, Familiarity
from kerastrain.inference.predictor import Predictor
from kerastrain.inference.provenance import DecisionSummary, FamiliarityBar, FittedOn, Method
from kerastrain.models.build import build_network
from kerastrain.models.network import Network
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet
from kerastrain.records.splitting import folds
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.objects import builder_for
from kerastrain.runs.record import RunRecord
from kerastrain.tasks.results import VERDICTS
from kerastrain.workflows.lineage import seen_by

log = logging.getLogger(__name__)

# Shards are shuffled, so their first rows are a fair sample. This many logits take 80 MB.
_MOST_LOGITS = 20_000_000
_TARGET_FOLDS = 5


def wants_decisions(record: RunRecord) -> bool:
    """Whether the run has anything to fit or to cross-validate."""
    config, choice = record.config.decisions, record.config.choice
    return any((config.asked, choice.folds, choice.fit_head, choice.fit_validation))


def cached_features(record: RunRecord, predictor: Predictor) -> Embedder | None:
    """The cache of a backbone that training left as it was. Its features are the predictor's, in float32."""
    config = record.config
    frozen = config.model.freeze == "backbone" or predictor.provenance.step == 0
    if frozen and isinstance(predictor.model, Network):
        return Embedder(predictor.model, config.model, predictor.preprocessing)
    return None


def decide(
    folder: RunFolder, predictor: Predictor, data: DataSet, embedder: Embedder | None, model: Any
) -> Decisions:
    """`predictor` is what `Predictor.of_run` gives for `model`, and `embedder` its `cached_features`."""
    return _Fitting(folder, folder.read_record(), predictor, data, embedder, model).decisions()


@dataclass
class _Fitting:
    folder: RunFolder
    record: RunRecord
    predictor: Predictor
    data: DataSet
    embedder: Embedder | None
    model: Any

    @property
    def config(self) -> DecisionConfig:
        return self.record.config.decisions

    def decisions(self) -> Decisions:
        config, classes = self.config, self.predictor.classes
        out_of_fold, resemble = self.out_of_fold()
        # The folds of a trained network are other networks, so its own validation logits come first.
        held_out = out_of_fold if resemble else self.validation() or out_of_fold
        if held_out is None and config.target:
            raise InputError(
                f"--target_{config.target[0]} has no held-out images to be fitted to in {self.folder.path}. "
                f"Add --folds=5, or drop it with --target_{config.target[0]}= and no value."
            )
        if held_out is None:  # A threshold that the user gave needs no images.
            no_targets = self.data.catalog("train").labels[:0]
            task = self.predictor.task.fitted(np.zeros((0, len(classes))), no_targets, config)
        else:
            task = held_out.fit(self.predictor.task, config)
        rates = {}
        if held_out and held_out.num_folds > 1 and (task.decision.cuts or config.target):
            rates = held_out.cross_fitted(task, config).rates()
        familiarity, bar = self.familiarity() or (None, None)
        sure = "sure" in task.decision.outputs(tf.zeros((1, len(classes))))
        answers = VERDICTS if familiarity else ("accepted",) if sure else ()
        origin = FittedOn(held_out.method, held_out.splits, len(held_out.logits)) if held_out else None
        summary = DecisionSummary(config.values(), origin, bar, answers)
        digests = held_out.digests if held_out else np.zeros(0, np.uint64)
        grouped = self.data.manifest.twins_grouped
        score = out_of_fold.cross_validation(task, config, twins_grouped=grouped) if out_of_fold else None
        return Decisions(task, familiarity, summary, digests, score, rates)

    def out_of_fold(self) -> tuple[FoldedLogits | None, bool]:
        """The run's out-of-fold logits, and whether they come from heads on this very backbone."""
        stored = self.folder.read_held_out()
        if stored is None:
            return None, False
        resemble = stored.step == self.predictor.provenance.step
        choice = self.record.config.choice
        current = (choice.folds or choice.fit_validation) and self.record.progress.state in (
            "trained",
            "finished",
        )
        if not (resemble or (stored.step is None and current)):
            return None, False
        folded = self.folded("out of fold", stored.splits, stored.rows, stored.logits, stored.folds)
        # What the starting weights had learnt from is new to no fold.
        learnt = self.data.catalog(*stored.splits).groups[self.inherited(stored.splits)]
        folded = folded.only(~np.isin(folded.groups, learnt))
        return (folded, resemble) if folded.num_folds > 1 else (None, False)

    def validation(self) -> FoldedLogits | None:
        if not len(rows := self.validation_rows):
            return None
        catalog = self.data.catalog("validation")
        strata = self.predictor.task.targets.strata(catalog.labels[rows])
        dealt = folds(strata, catalog.groups[rows], _TARGET_FOLDS, self.record.config.seed)
        return self.folded("validation", ("validation",), rows, self.validation_outputs[0], dealt)

    def folded(
        self, method: Method, splits: tuple[str, ...], rows: np.ndarray, logits: np.ndarray, dealt: np.ndarray
    ) -> FoldedLogits:
        catalog = self.data.catalog(*splits)
        targets, groups, digests = catalog.labels[rows], catalog.groups[rows], catalog.digests[rows]
        return FoldedLogits(method, splits, logits, targets, groups, digests, dealt)

    def inherited(self, splits: tuple[str, ...]) -> np.ndarray:
        """Marks the images that an earlier run taught the starting weights."""
        seen = self.folder.read_seen()
        return self.data.catalog(*splits).among(seen.inherited if seen else np.zeros(0, np.uint64))

    def familiarity(self) -> tuple[Familiarity, FamiliarityBar] | None:
        if not self.config.familiarity:
            return None
        if self.embedder is None and "embedding" not in self.predictor.forward.structured_outputs:
            log.info("This network has no features before a final Dense layer, so it gives no familiarity.")
            return None
        splits = self.record.data.trained_on if self.embedder else ("train",)
        catalog = self.data.catalog(*splits)
        # Strata take turns, so that rare ones stay familiar.
        kept = taking_turns(self.predictor.task.targets.strata(catalog.labels), MOST_IMAGES)
        # A frozen backbone has learnt from no training image, unless an earlier run taught it.
        unlearnt = self.embedder is not None and not self.inherited(splits).any()
        validated = not unlearnt and len(self.validation_rows) > 0
        if validated:
            features, ordinary = self.embeddings(splits, kept), self.validation_outputs[1]
            # These are numbered after the training groups, so that no two are taken for one.
            groups = self.data.catalog("validation").groups[self.validation_rows[: len(ordinary)]]
            groups += catalog.groups.max() + 1
        else:
            count = min(len(catalog), MOST_IMAGES)
            rows = np.union1d(kept, np.arange(count))
            every = self.embeddings(splits, rows)
            features, ordinary, groups = every[np.isin(rows, kept)], every[:count], catalog.groups[:count]
        rate = self.config.false_alarm_rate
        if (fitted := Familiarity.fit(features, catalog.groups[kept], rate, (ordinary, groups))) is None:
            log.info("Familiarity needs training images of %d groups, so there is none.", IMAGES_PER_CENTRE)
            return None
        stored = self.folder.read_held_out()
        tried = (
            not (unlearnt or validated or self.inherited(splits).any()) and self.out_of_fold()[0] is not None
        )
        if tried and stored and stored.likeness is not None:  # Images that it learnt look too familiar.
            fitted, validated = replace(fitted, ordinary=stored.likeness), True
            groups = self.data.catalog(*stored.splits).groups[stored.rows]
        return fitted, FamiliarityBar(
            false_alarm_rate=fitted.false_alarm_rate,
            reference_images=len(fitted.centres) * IMAGES_PER_CENTRE,
            ordinary_images=len(fitted.ordinary),
            ordinary_groups=len(np.unique(groups)),
            held_out=unlearnt or validated,
            from_scratch=self.record.config.model.pretrained is None and self.model is None,
        )

    @cached_property
    def validation_rows(self) -> np.ndarray:
        """The validation images that are new to the weights. A source's split may hold twins of others."""
        if "validation" not in self.data.manifest.splits:
            return np.zeros(0, int)
        seen = seen_by(self.folder, self.data, ["validation"])
        assert seen is not None  # The run's data is at hand.
        return np.flatnonzero(~seen)[: _MOST_LOGITS // len(self.predictor.classes)]

    @cached_property
    def validation_outputs(self) -> tuple[np.ndarray, np.ndarray]:
        return self.outputs("validation", self.validation_rows)

    def embeddings(self, splits: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
        """Features of training images. A frozen backbone's are in the cache, at the run's own precision."""
        embedder, config = self.embedder, self.record.config
        if embedder is None:
            return self.outputs("train", rows)[1]
        if config.step.policy != "float32":
            model = dataclasses.replace(config.model.for_inference(), heads=())
            settings = embedder.preprocessing
            builder, count = builder_for(self.folder, model.model, self.model), len(self.predictor.classes)
            twin = build_network(model, settings.shape, count, config.step.policy, builder=builder)
            twin.model.set_weights(embedder.network.model.get_weights())
            embedder = Embedder(twin, config.model, settings)
        return embedder.of_data(self.data, *splits, rows=rows)

    def outputs(self, split: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits of these ascending rows, and the features, if any, of the first few thousand."""
        logits, features = [], list[np.ndarray]()
        with progress("Calibrating", len(rows)) as advance, naming_damage(self.data):
            for outputs, _, _ in computed(self.predictor, self.data, split, None, self.embedder, rows):
                logits.append(outputs["logits"])
                features.extend(outputs.get("embedding", ())[: 2 * MOST_IMAGES - len(features)])
                advance(len(logits[-1]))
        return np.concatenate(logits), np.array(features)
