"""The choice of pictures and the score of their labels, on made-up features."""

import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from kerastrain.evaluation.labelling import Pictures, Progress, offer
from kerastrain.reports.label_page import summary


def folder(sizes, noise, seed=0):
    """Pictures with no labels in clusters of these sizes, and each one's true class."""
    random = np.random.default_rng(seed)
    kinds = np.repeat(range(len(sizes)), sizes)
    features = np.eye(16)[kinds] + random.normal(0, noise, (len(kinds), 16))
    empty = np.full(len(kinds), "", object)
    truth = np.array([f"class {kind}" for kind in kinds], object)
    return Pictures(features.astype(np.float32), empty, random.random(len(kinds)), empty == ""), truth


def answered(pictures, truth, rows):
    given = np.isin(range(len(truth)), rows) | pictures.labelled
    return dataclasses.replace(pictures, labels=np.where(given, truth, ""), open=~given)


def after_rounds(pictures, truth, counts):
    for count in counts:
        pictures = answered(pictures, truth, offer(pictures, count)[0])
    return pictures


def progress_of(pictures):
    return Progress.of(pictures, np.arange(pictures.labelled.sum()), 0)


def test_with_no_labels_each_cluster_gives_a_picture_near_its_middle():
    pictures, truth = folder([200, 100, 30, 15], 0.1)
    rows, suggested = offer(pictures, 4)
    assert sorted(truth[rows]) == sorted(set(truth))
    assert set(suggested) == {""}
    for row in rows:
        own = pictures.features[truth == truth[row]]
        distances = np.linalg.norm(own - own.mean(0), axis=1)
        assert np.linalg.norm(pictures.features[row] - own.mean(0)) < np.median(distances)


def test_with_labels_it_offers_the_uncertain_and_no_two_copies():
    pictures, truth = folder([60, 60, 60], 0.05)
    between = np.r_[0:6, 60:66]  # six copies each of two pictures that lie between two classes
    pictures.features[between] = np.repeat([np.eye(16)[[0, 1]].mean(0), np.eye(16)[[1, 2]].mean(0)], 6, 0)
    pictures = answered(pictures, truth, [10, 11, 70, 71, 130, 131])
    rows, suggested = offer(pictures, 6)
    assert sorted(row // 60 for row in rows if row in between) == [0, 1]
    plain = ~np.isin(rows, between)
    assert list(suggested[plain]) == list(truth[rows[plain]])


@pytest.mark.parametrize("size", [2, 7, 40])
def test_every_picture_is_offered_once_and_then_none(size):
    pictures, truth = folder([size - 1, 1], 0.1)
    offered = []
    while len(rows := offer(pictures, 9)[0]):
        assert len(rows) == min(9, size - len(offered))
        offered.extend(rows)
        pictures = answered(pictures, truth, rows)
    assert sorted(offered) == list(range(size))


def test_the_score_holds_for_the_folder_though_the_picked_pictures_score_otherwise():
    said, picked, true = [], [], []
    for seed in range(12):
        pictures, truth = folder([150] * 4, 0.4, seed)
        pictures = after_rounds(pictures, truth, [100])
        progress, known = progress_of(pictures), pictures.labelled
        assert progress.accuracy.num_examples == 20
        model = LogisticRegression(C=30).fit(pictures.features[known], truth[known])
        true.append(model.score(pictures.features[~known], truth[~known]))
        said.append(progress.accuracy.value)
        picked.append(progress.right[~pictures.random[known]].mean())
    assert abs(np.mean(said) - np.mean(true)) < 0.04 < abs(np.mean(picked) - np.mean(true))


def test_shots_of_one_object_do_not_vouch_for_each_other():
    random = np.random.default_rng(0)
    objects = np.repeat(range(30), 5)
    labels = random.choice(["a", "b"], 30).astype(object)[objects]
    pictures = Pictures(random.normal(size=(30, 64))[objects], labels, random.random(150), labels == "")
    assert progress_of(pictures).accuracy.value == 1
    assert Progress.of(pictures, objects, 0).accuracy.interval[0] < 0.5


@pytest.mark.parametrize(
    ("sizes", "noise", "count", "advice"),
    [
        ([30] * 16, 0.2, 64, "still help"),
        ([200] * 2, 0.1, 200, "unlikely to help"),
        ([50] * 2, 0.1, 8, "too few"),
    ],
)
def test_it_says_whether_more_labels_help(sizes, noise, count, advice):
    pictures, truth = folder(sizes, noise)
    pictures = after_rounds(pictures, truth, [count])
    assert advice in summary(list(pictures.labels[pictures.labelled]), progress_of(pictures))[-1]
