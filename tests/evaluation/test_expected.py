import dataclasses

import pytest

from kerastrain.evaluation.expected import Expected, best_founded
from kerastrain.inference.decisions import CrossValidation

FOLDED = CrossValidation(5, ("train",), 270, 270, "Accuracy 80.4%", 0.804, (0.752, 0.847), {})


@pytest.mark.parametrize(
    ("scored", "basis"),
    [
        (Expected(0.933, (0.779, 0.992), 30, "validation", 30), "cross_validation"),
        (Expected(1.0, (0.884, 1.0), 30, "validation", 30), "cross_validation"),
        (Expected(0.9, (0.55, 0.99), 10, "test", 400), "cross_validation"),
        (Expected(0.85, (0.73, 0.93), 60, "test", 60), "test"),
        (Expected(0.4, (0.19, 0.64), 20, "test", 20), "test"),
        (Expected(0.82, (0.78, 0.86), 300, "validation", 300), "validation"),
        (None, "cross_validation"),
    ],
)
def test_the_score_to_quote_is_the_best_founded_one(scored, basis):
    found = best_founded(scored, FOLDED)
    assert (found.basis, found.score) == (basis, 0.804 if basis == "cross_validation" else scored.score)


def test_folds_that_may_divide_twins_are_never_quoted():
    assert best_founded(None, dataclasses.replace(FOLDED, num_groups=None)) is None
