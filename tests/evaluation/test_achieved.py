import numpy as np
import pytest

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.evaluation.achieved import achieved
from kerastrain.inference.predictor import Predictor
from kerastrain.significance import grouped_interval, jackknife_interval, wilson_interval
from kerastrain.tasks.single_label import SingleLabel
from kerastrain.tasks.single_label.decisions import OperatingPoint
from kerastrain.tasks.single_label.scores import collect


@pytest.mark.parametrize(
    ("hits", "count", "words", "warning"),
    [
        (198, 200, "which meets the target of 90%", False),
        (180, 200, "which is consistent with the target", False),
        (150, 200, "which misses the target", True),
        (1, 10, "which misses the target", True),
        (10, 10, "Too few images to tell the recall of 'dent': 10 of 10", True),
        (0, 0, "Too few images to tell", True),
    ],
)
def test_a_target_gets_a_verdict_that_its_interval_supports(hits, count, words, warning):
    task = SingleLabel(("ok", "dent"), "softmax", 1.0, "dent", OperatingPoint("recall", 0.9, 0.0, True, 99))
    settings = DecisionConfig(positive_class="dent", target_recall=0.9).values()
    summary = {"settings": settings, "fitted_on": {"method": "validation", "num_examples": 99}}
    rows = np.arange(300)
    outcomes = collect(
        [(np.log([[0.9, 0.1], [0.1, 0.9]])[1 * (rows < hits)], 1 * (rows < count), [""] * 300)]
    )
    predictor = Predictor(None, Preprocessing(), task, {"decisions": summary})
    text, warns = achieved(predictor, outcomes, rows, rows < 0, rows < 0, None)["notes"][-1]
    assert words in text and warns == warning


def test_an_interval_counts_groups_as_far_as_their_images_succeed_together():
    hits, parts = np.arange(50) < 40, np.repeat(np.arange(50), 6)
    assert grouped_interval(hits, np.arange(50)) == pytest.approx(wilson_interval(40, 50))
    assert grouped_interval(hits[parts], parts) == pytest.approx(wilson_interval(40, 50))
    assert grouped_interval(np.ones(300, bool), parts) == pytest.approx(wilson_interval(50, 50))
    unrelated = np.random.default_rng(0).permutation(hits[parts])
    assert grouped_interval(unrelated, parts) == pytest.approx(wilson_interval(240, 300), abs=0.01)


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.array([1.0, 2, 4, 9])
    without = [np.delete(values, index).mean() for index in range(4)]
    half = 3.182446 * values.std(ddof=1) / 2
    assert jackknife_interval(4, without) == pytest.approx((4 - half, 4 + half))
