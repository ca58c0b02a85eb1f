import numpy as np

from kerastrain.tasks.single_label import confusion
from kerastrain.tasks.single_label.scores import score
from tests.evaluation.made_up import outcomes_of


def scores_of(labels, predicted, num_classes):
    log_probabilities = np.where(np.arange(num_classes) == np.array(predicted)[:, None], 0.0, -20)
    return score(outcomes_of(log_probabilities, np.array(labels)), list(map(str, range(num_classes))), "test")


def test_a_small_matrix_is_shown_whole():
    scores = scores_of([0, 0, 0, 1], [0, 1, 1, 1], 3)
    assert confusion.grid(scores) == confusion.Grid([0, 1, 2], [[1, 2, 0], [0, 1, 0], [0, 0, 0]], None)
    assert confusion.overview(scores) is None


def test_one_confused_pair_stands_out_among_a_thousand_classes():
    scores = scores_of([*range(1000), 700, 700, 700], [*range(1000), 40, 40, 40], 1000)
    assert confusion.grid(scores) == confusion.Grid([700, 40], [[1, 3], [0, 1]], [0, 0])
    assert confusion.usual_mistakes(scores) == {700: (40, 3)}
    pixels = np.array(confusion.overview(scores).picture, int)
    assert np.argwhere(pixels[..., 0] - pixels[..., 2] > 100).tolist() == [[700 // 4, 40 // 4]]
