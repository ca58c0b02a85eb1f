"""Fits a run's calibration, thresholds and familiarity to images that its weights did not learn from."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain.config.decisions import DecisionConfig
from kerastrain.errors import InputError
from kerastrain.evaluation.achieved import target_rate
from kerastrain.evaluation.cross_validation import Evidence, cross_validation
from kerastrain.evaluation.examples import computed
from kerastrain.inference.decisions import Decisions
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.familiarity import Familiarity, likeness, reference_rows, unit_length
from kerastrain.inference.predictor import Predictor
from kerastrain.models.build import build_network
from kerastrain.models.network import Network
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet
from kerastrain.records.splitting import folds
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.objects import builder_for
from kerastrain.runs.record import RunRecord

log = logging.getLogger(__name__)

# Shards are shuffled, so their first rows are a fair sample. This many logits take 80 MB.
_MOST_LOGITS, _MOST_ORDINARY_IMAGES = 20_000_000, 2000
_TARGET_FOLDS = 5


def wants_decisions(record: RunRecord) -> bool:
    """Whether the run has anything to fit. One of release 0.1 has not, unless it is given the flags."""
    config, choice = record.config.decisions, record.config.choice
    asked = config.calibrate, config.familiarity, config.positive_class, config.target
    return any((*asked, choice.folds, choice.fit_head))


def cached_features(record: RunRecord, predictor: Predictor) -> Embedder | None:
    """The cache of a backbone that training left as it was. Its features are the predictor's, in float32."""
    config = record.config
    frozen = config.model.freeze == "backbone" or predictor.provenance.get("step") == 0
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
        config, predictor = self.config, self.predictor
        out_of_fold, resemble = self.out_of_fold()
        # The folds of a trained network are other networks, so its own validation logits come first.
        evidence = out_of_fold if resemble else self.validation() or out_of_fold
        if evidence is None and config.target:
            raise InputError(
                f"--target_{config.target[0]} has no held-out images to be fitted to in {self.folder.path}. "
                f"Add --folds=5, or drop it with --target_{config.target[0]}= and no value."
            )
        task, crossed = evidence.fit(predictor.task, config) if evidence else predictor.task, None
        if evidence and config.target and evidence.num_folds > 1:
            crossed = target_rate(task, *evidence.cross_fitted(predictor, config))
        familiarity, held_out = self.familiarity() if config.familiarity else (None, False)
        sure = "sure" in task.outputs(tf.zeros((1, len(task.classes))))
        summary = {
            "settings": config.values(),
            "fitted_on": evidence
            and {
                "method": evidence.method,
                "splits": list(evidence.splits),
                "num_examples": len(evidence.logits),
            },
            "familiarity": familiarity
            and {
                "false_alarm_rate": familiarity.false_alarm_rate,
                "reference_images": len(familiarity.reference),
                "ordinary_images": len(familiarity.held_out),
                "held_out": held_out,
                "from_scratch": self.record.config.model.pretrained is None and self.model is None,
            },
            "answers": ["familiarity", "accepted"] if familiarity else ["accepted"] * sure,
        }
        digests = evidence.digests if evidence else np.zeros(0, np.uint64)
        score = cross_validation(out_of_fold, predictor, config) if out_of_fold else None
        return Decisions(task, familiarity, summary, digests, score, crossed)

    def out_of_fold(self) -> tuple[Evidence | None, bool]:
        """The run's out-of-fold logits, and whether they come from heads on this very backbone."""
        stored = self.folder.read_held_out()
        if stored is None or len(np.unique(stored.folds)) < 2:
            return None, False
        resemble = stored.step == self.predictor.provenance["step"]
        current = self.record.config.choice.folds and self.record.progress.state in ("trained", "finished")
        if not (resemble or (stored.step is None and current)):
            return None, False
        return self.evidence("out of fold", stored.splits, stored.rows, stored.logits, stored.folds), resemble

    def validation(self) -> Evidence | None:
        if not self.validated:
            return None
        logits, catalog = self.validation_outputs["logits"], self.data.catalog("validation")
        rows = np.arange(len(logits))
        strata = self.predictor.task.strata(catalog.labels[rows])
        dealt = folds(strata, catalog.groups[rows], _TARGET_FOLDS, self.record.config.seed)
        return self.evidence("validation", ("validation",), rows, logits, dealt)

    def evidence(
        self, method: str, splits: tuple[str, ...], rows: np.ndarray, logits: np.ndarray, dealt: np.ndarray
    ) -> Evidence:
        catalog = self.data.catalog(*splits)
        targets, groups, digests = catalog.labels[rows], catalog.groups[rows], catalog.digests[rows]
        return Evidence(method, splits, logits, targets, groups, digests, dealt)

    def familiarity(self) -> tuple[Familiarity | None, bool]:
        """Fits familiarity, and tells whether the images that set its threshold were new to the backbone."""
        if self.embedder is None and "embedding" not in self.predictor.forward.structured_outputs:
            log.info("This network has no features before a final Dense layer, so it gives no familiarity.")
            return None, False
        network, splits = self.predictor.model, self.record.data.trained_on if self.embedder else ("train",)
        assert isinstance(network, Network)
        catalog, seen = self.data.catalog(*splits), self.folder.read_seen()
        kept = reference_rows(self.predictor.task.strata(catalog.labels), network.feature_size)
        # A frozen backbone has learnt from no training image, unless an earlier run taught it.
        unlearnt = self.embedder is not None and not (seen and catalog.among(seen.inherited).any())
        if self.validated and not unlearnt:
            reference = unit_length(self.embeddings(splits, kept))
            ordinary = likeness(self.validation_outputs["embedding"], reference)
        else:
            sample = np.arange(min(len(catalog), _MOST_ORDINARY_IMAGES))
            rows = np.union1d(kept, sample)
            features = self.embeddings(splits, rows)
            reference = unit_length(features[np.isin(rows, kept)])
            related = catalog.groups[sample, None] == catalog.groups[kept]
            ordinary = likeness(features[: len(sample)], reference, related)
        if not len(ordinary):
            log.info("There are too few unrelated images to tell what is familiar.")
            return None, False
        return Familiarity(reference, ordinary, self.config.false_alarm_rate), unlearnt or self.validated

    @property
    def validated(self) -> bool:
        return "validation" in self.data.manifest.splits and "validation" not in self.record.data.trained_on

    @cached_property
    def validation_outputs(self) -> dict[str, np.ndarray]:
        count = self.data.manifest.splits["validation"].num_examples
        return self.outputs("validation", np.arange(min(count, _MOST_LOGITS // len(self.predictor.classes))))

    def embeddings(self, splits: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
        """Features of training images. A frozen backbone's are in the cache, at the run's own precision."""
        embedder, config = self.embedder, self.record.config
        if embedder is None:
            return self.outputs("train", rows, len(rows))["embedding"]
        if config.step.policy != "float32":
            builder, settings = (
                builder_for(self.folder, config.model.model, self.model),
                embedder.preprocessing,
            )
            shape, count = settings.shape, len(self.predictor.classes)
            twin = build_network(
                config.model.for_inference(), shape, count, config.step.policy, builder=builder
            )
            twin.model.set_weights(embedder.network.model.get_weights())
            embedder = Embedder(twin, config.model, settings)
        return embedder.of_data(self.data, *splits, rows=rows)

    def outputs(
        self, split: str, rows: np.ndarray, embedded: int = _MOST_ORDINARY_IMAGES
    ) -> dict[str, np.ndarray]:
        """The `logits` of these ascending rows and, where there is one, the `embedding` of the first ones."""
        logits: list[np.ndarray] = []
        features, done = [], 0
        with progress("Calibrating", len(rows)) as advance, naming_damage(self.data):
            for outputs, _, _ in computed(
                self.predictor, self.data, split, embedder=self.embedder, rows=rows
            ):
                logits.append(outputs["logits"])
                if "embedding" in outputs and done < embedded:
                    features.append(outputs["embedding"][: embedded - done])
                done += len(logits[-1])
                advance(len(logits[-1]))
        return {"logits": np.concatenate(logits)} | (
            {"embedding": np.concatenate(features)} if features else {}
        )
