"""The loop, given made-up answers in place of fitted models."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss

import kerastrain
from kerastrain.records.dataset import DataSet
from kerastrain.runs.held_out import HeldOut
from kerastrain.selection.candidates import Fit, Job
from kerastrain.selection.search import sample_rows, search
from kerastrain.selection.table import first_candidate, list_rivals, starting_candidates

COUNT = 500
DEFECTS = (np.arange(COUNT) % 25 == 0).astype(int)  # 4% of the parts
BALANCED = np.arange(COUNT) % 2


@pytest.fixture(scope="module")
def two_classes(tiny_photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    shutil.copytree(tiny_photos, folder / "photos", ignore=shutil.ignore_patterns("blue"))
    data = kerastrain.convert(folder / "photos", folder / "shards")
    return replace(data, manifest=replace(data.manifest, median_size=(300, 300)))


@pytest.fixture
def searched(tiny_hub, two_classes, monkeypatch):
    """Searches photos with these labels. Each candidate's log odds of class 1 are `log_odds(candidate)`."""
    monkeypatch.setattr(Job, "mirror_changes_labels", False)

    def run(labels, log_odds, groups=None, patch_share=1, **flags):
        groups = np.arange(COUNT) if groups is None else groups
        catalog = SimpleNamespace(labels=labels, groups=groups)
        monkeypatch.setattr(DataSet, "catalog", lambda *_: catalog)
        job, rows = Job(two_classes, flags), np.arange(COUNT)
        first = first_candidate(job)

        def try_out(candidate):
            logits = np.stack([np.zeros(COUNT), log_odds(candidate)], 1)
            return [HeldOut(0, ("train",), rows, logits, rows % 5, patch_share)]

        return search(first, list_rivals(first, job), job, try_out)

    return run


def noisy(labels, separation, seed=0):
    """The true log odds of a score whose classes lie so many standard deviations apart."""
    scores = np.random.default_rng(seed).normal(separation * (labels - 0.5))
    return separation * scores + np.log(labels.mean() / (1 - labels.mean()))


def test_always_ok_does_not_end_the_search_though_it_is_96_percent_right(searched):
    always_ok, sees_defects = noisy(DEFECTS, 0), np.minimum(noisy(DEFECTS, 2), -0.1)
    winner, trials = searched(DEFECTS, lambda one: sees_defects if one.view.size else always_ok)
    assert winner.view.size
    assert [trial.kept for trial in trials] == [False, True, False]
    assert (trials[0].score, trials[1].score) == (0.96, 0.96)
    assert trials[0].relative_loss == pytest.approx(1, abs=1e-3)
    expected = log_loss(DEFECTS, 1 / (1 + np.exp(-sees_defects))) / log_loss(DEFECTS, np.full(COUNT, 0.04))
    assert trials[1].relative_loss == pytest.approx(expected, abs=0.02)


def test_more_pixels_are_tried_only_where_the_patch_heads_decide(searched):
    counts = [len(searched(BALANCED, lambda _: noisy(BALANCED, 3.5), None, share)[1]) for share in (0.2, 0.8)]
    assert counts == [1, 2]


def test_a_candidate_with_almost_no_loss_left_ends_the_search(searched):
    _, trials = searched(DEFECTS, lambda _: noisy(DEFECTS, 8))
    assert [trial.kept for trial in trials] == [True]


@pytest.mark.parametrize(("separation", "tries_scratch"), [(3.5, False), (1, True)])
def test_photos_are_tried_from_scratch_only_where_the_features_do_poorly(searched, separation, tries_scratch):
    winner, _ = searched(BALANCED, lambda one: noisy(BALANCED, 8 if one.fit == Fit.STEPS else separation))
    assert (winner.fit == Fit.STEPS) == tries_scratch


def test_a_candidate_neither_wins_nor_loses_by_its_confidence_alone(searched):
    answers = noisy(BALANCED, 2)
    winner, trials = searched(BALANCED, lambda one: answers if one.view.size else answers / 3)
    assert not winner.view.size
    assert trials[0].relative_loss == pytest.approx(trials[1].relative_loss, abs=1e-4)


def test_a_gain_on_many_shots_of_one_object_is_one_gain(searched):
    groups = np.arange(COUNT) // 50
    plain = noisy(BALANCED, 1)
    lucky = np.select([groups == 0, groups == 1], [noisy(BALANCED, 4), plain / 2], plain)

    def log_odds(candidate):
        return lucky if candidate.view.size else plain

    assert searched(BALANCED, log_odds)[0].view.size
    assert not searched(BALANCED, log_odds, groups)[0].view.size
    assert searched(BALANCED, log_odds, groups, effort="high")[0].view.size  # It takes any gain.


@pytest.mark.parametrize(("separation", "answered"), [(0.5, 100), (2, 100), (4, 300)])
def test_a_rival_that_is_not_ahead_is_trained_no_more(searched, two_classes, separation, answered):
    searched(BALANCED, lambda _: noisy(BALANCED, 8))  # This gives the data its labels.
    job = Job(two_classes, {"effort": "high", "pretrained": "timm/other", "image_size": 56})
    first = first_candidate(job)

    def try_out(candidate):
        counts, own = ([COUNT], 2) if candidate == first else ([100, 200, 300], separation)
        logits = np.stack([np.zeros(COUNT), noisy(BALANCED, own)], 1)
        return (HeldOut(None, ("train",), np.arange(n), logits[:n], np.arange(n) // 100) for n in counts)

    winner, trials = search(first, list_rivals(first, job), job, try_out)
    assert (trials[1].num_examples, winner == first) == (answered, separation <= 2)


@pytest.mark.parametrize(
    ("teacher", "student", "kept"),
    [(2, 4, [True, False]), (4, 2, [True, False, False]), (4, 3, [False, False, True])],
)
def test_under_a_budget_a_better_default_teaches_a_student_that_must_win(
    searched, two_classes, caplog, teacher, student, kept
):
    searched(BALANCED, lambda _: noisy(BALANCED, 8))  # This gives the data its labels.
    job, rows = Job(two_classes, {"max_megabytes": 10}), np.arange(COUNT)
    default, small, *_ = starting_candidates(job)

    def try_out(candidate):
        separation = teacher if candidate == default else student if candidate.taught else 2
        return [
            HeldOut(None, ("train",), rows, np.stack([0 * rows, noisy(BALANCED, separation)], 1), rows % 5)
        ]

    winner, trials = search(small, (), job, try_out, default=default)
    assert ("is over the budget" in caplog.text) == (teacher == 4)
    assert ([trial.kept for trial in trials], winner.taught) == (kept, kept[-1])
    assert winner.backbone == small.backbone
    only_heads = Job(two_classes, job.given | {"epochs": 0})
    assert len(search(small, (), only_heads, try_out, default=default)[1]) == 2


def test_a_sample_takes_every_group_before_more_shots_of_one():
    assert sample_rows(np.arange(1500), 2) is None
    assert sample_rows(np.arange(4000)[::-1], 200).tolist() == list(range(2000))
    groups = np.concatenate([np.zeros(5000, int), np.repeat(np.arange(1, 1000), 2)])
    counts = np.bincount(groups[sample_rows(groups, 2)])
    assert (counts.sum(), len(counts), counts.min(), counts.max()) == (1500, 1000, 1, 2)
