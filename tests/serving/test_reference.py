"""Every output is compared, whatever the task calls it."""

import types

import numpy as np
import pytest
import tensorflow as tf

from kerastrain.serving.reference import AnswersDiffer, CheckFailed, Reference
from kerastrain.tasks import Numbers, task_for

IMAGES = np.array([[0.5, 0.1], [0.9, 0.3], [0.2, 0.7]], np.float32)
ROWS = np.array([0, 1, 2, 0])


def answer(images):
    first = images[:, 0]
    return {
        "value": 2000 + 10 * images,
        "accepted": first > 0.5,
        "word": tf.where(first > 0.3, "big", "small"),
    }


@pytest.fixture
def reference():
    task = task_for(Numbers(("value",)))
    return Reference(types.SimpleNamespace(forward=answer, answers_of=lambda x, _: x, task=task), IMAGES)


def served(key, row, value):
    answers = {name: np.array(values) for name, values in answer(tf.constant(IMAGES[ROWS])).items()}
    answers[key][row] = value
    return answers


def test_rounding_and_a_tipped_tie_pass(reference):
    assert reference.compare("it", served("value", 1, [2009.001, 2003]), ROWS) == pytest.approx(
        1e-3, abs=1e-4
    )
    assert reference.compare("it", served("accepted", 0, True), ROWS) == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [("value", [2009.1, 2003]), ("value", [np.nan, 2003]), ("accepted", False), ("word", b"small")],
)
def test_any_other_answer_is_refused(reference, key, value):
    with pytest.raises(AnswersDiffer, match=f"in {key}"):
        reference.compare("it", served(key, 1, value), ROWS)


def test_another_type_is_refused(reference):
    with pytest.raises(CheckFailed, match=r"value as float64 \[4, 2\], not float32"):
        reference.compare("it", {"value": np.zeros((4, 2))}, ROWS)
