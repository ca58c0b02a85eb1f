"""A task that has no logits, no probabilities and no use for labels in training fits with no other change."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain
from kerastrain.main import main
from kerastrain.report import Gallery, Mistake, Report
from kerastrain.tasks import TASKS, Classes
from kerastrain.tasks.results import Doubts, Metric, Outcomes, Prediction, Scores, gathered
from kerastrain.tasks.task import Decision, Kind, Objective


@dataclass(frozen=True)
class Parts(Classes):
    task = "distance"

    @property
    def stored(self):
        return {"name": self.task}


class Nearness(Objective):
    """The network gives a point for each image, and learns to keep it near the origin."""

    merit_name = "nearness"

    def loss(self, config, counts):
        return lambda _, points: tf.reduce_sum(points**2, -1)

    def head_loss(self, logits, targets):
        return (logits**2).sum(1), 2 * logits

    def best_constant(self, targets):
        return np.ones(2)

    def merit(self, logits, targets):
        return 1 - (logits**2).sum(1)

    def doubts(self, logits, targets, groups=None):
        return Doubts(targets, (logits**2).sum(1), np.zeros(len(targets), bool))


@dataclass(frozen=True, kw_only=True)
class Passes(Scores):
    task = Parts.task
    per_image = Metric("passed", "Passed", ".0%", column="passed")
    metrics = (per_image,)

    passed: float
    passed_interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Distances(Outcomes):
    anomalous: np.ndarray

    @property
    def per_image(self):
        return 1.0 - self.anomalous

    def scores(self, split):
        share = self.evidence(self.per_image).share()
        return Passes(
            split=split, num_examples=len(self), loss=0, passed=share.value, passed_interval=share.interval
        )

    def _answer_columns(self):
        return {"label": ["good"] * len(self), "passed": self.per_image.tolist()}


@dataclass(frozen=True)
class Distance(Prediction):
    score: float | None = None
    text = "a distance"

    def cells(self):
        return [self.score]

    def to_json(self):
        return {"anomaly_score": self.score}


@dataclass(frozen=True)
class Bar(Decision):
    targets: Parts
    bar: float = 0.0

    served = ("anomaly_score", "anomalous")

    def fitted(self, logits, targets, config, groups):
        return replace(self, bar=float(np.median((logits**2).sum(1))))

    def outputs(self, logits):
        score = tf.reduce_sum(logits**2, -1)
        return {"anomaly_score": score, "anomalous": score > self.bar}

    def explained(self, logits, output=None):
        return logits

    def collect(self, batches):
        fields = gathered(batches, lambda outputs, _: {"anomalous": outputs["anomalous"]})
        return Distances(classes=self.targets.classes, **fields)

    def prediction(self, filename, outputs, top_k):
        return Distance(filename, float(outputs["anomaly_score"]))

    def prediction_columns(self, top_k):
        return ["anomaly_score"]


def report_of(decision, outcomes, scores, rates):
    odd = [Mistake(row, outcomes.filenames[row], "good", "odd") for row in np.flatnonzero(outcomes.anomalous)]
    return Report(figures=scores.figures(), galleries=[Gallery("Beyond the bar", odd, len(odd))])


@pytest.mark.thorough
def test_it_is_trained_scored_reported_exported_served_and_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(TASKS, Parts.task, Kind(Nearness, Bar, Passes, report_of))
    random, run = np.random.default_rng(0), tmp_path / "run"
    for number in range(40):
        path = tmp_path / "photos" / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
    kerastrain.convert(tmp_path / "photos", tmp_path / "shards", val_fraction=0.5)
    manifest = tmp_path / "shards/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"task": {"name": Parts.task}}))

    flags = ["--model=fastnet", "--widths=8", "--block_depth=1", "--batch_size=10", "--epochs=1"]
    assert main(["train", f"--data={tmp_path / 'shards'}", f"--run_dir={run}", *flags]) == 0
    assert "50%" in capsys.readouterr().out  # The bar is the median of the validation images.
    assert "Beyond the bar" in (run / "report.html").read_text()
    photos = sorted((tmp_path / "photos/a").iterdir())
    served = kerastrain.load(run / "export").predict(photos)
    assert served.keys() == {"anomaly_score", "anomalous", "familiarity", "accepted"}
    rows = kerastrain.predict(photos, run_dir=run).rows
    np.testing.assert_allclose([row.score for row in rows], served["anomaly_score"], 1e-4)
    assert kerastrain.compare([run, run]).differences[0].change == 0
