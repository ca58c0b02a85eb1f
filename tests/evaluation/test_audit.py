"""Made-up features stand in for a backbone's, so that what is wrong with each image is known."""

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from kerastrain.errors import InputError
from kerastrain.evaluation.audit import examine
from kerastrain.reports.audit_page import summary
from kerastrain.tasks import Classes, Numbers, Tags, task_for
from tests.records.making import convert, detailed, encoded, picture, put

WIDTH = 24


def features_of(seed, kind):
    return 4 * np.eye(WIDTH)[kind] + np.random.default_rng(seed).normal(0, 0.4, WIDTH)


def examined(folder, files, features, table="", **flags):
    data = convert(put(folder / "in", files) / table, **flags)
    rows = [features[name] for name in data.catalog(*data.manifest.splits).filenames]
    return examine(data, np.array(rows, np.float32), 0)


def planted(folder):
    """Three classes, with wrong labels, a stranger and copies. One wrong label is on the larger copy."""
    images = {f"train/{'abc'[n % 3]}/{n}.png": (detailed(n), features_of(n, n % 3)) for n in range(60)}
    mirrored = detailed(1).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    images |= {
        "train/a/wrong.png": (detailed(70), features_of(70, 1)),
        "train/b/chair.png": (detailed(71), features_of(71, 9)),
        "train/a/cropped.png": (detailed(0).crop((20, 10, 110, 85)), features_of(0, 0) + 0.05),
        "test/b/mirrored.png": (mirrored, features_of(1, 1) + 0.05),
        "train/c/alike.png": (detailed(72), features_of(2, 2) + 0.05),
        "train/c/misfiled.png": (detailed(3).resize((256, 192)), features_of(3, 0) + 0.05),
    }
    files = {name: encoded(image) for name, (image, _) in images.items()}
    return examined(folder, files, {name: x for name, (_, x) in images.items()}, val_fraction=0)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("audit"))


def rows_of(found):
    return [found.row(index) for index in found.order]


def test_the_wrong_labels_come_first_with_the_right_ones(found):
    rows = rows_of(found)
    assert {(row.filename, row.label, row.suggested, row.suspect) for row in rows[:2]} == {
        ("train/a/wrong.png", "a", "b", True),
        ("train/c/misfiled.png", "c", "a", True),
    }
    assert {row.filename for row in rows[2:] if row.suggested != row.label} <= {"train/b/chair.png"}


def test_the_stranger_is_the_greatest_outlier(found):
    assert found.row(found.findings["outliers"][0]).filename == "train/b/chair.png"
    assert 0 < found.outliers.mean() < 0.05


def test_pixels_decide_what_is_a_copy_and_the_rightly_labelled_scored_or_larger_one_stays(found):
    assert {row.filename: row.copy_of for row in rows_of(found) if row.copy_of} == {
        "train/a/cropped.png": "train/a/0.png",
        "train/b/1.png": "test/b/mirrored.png",
        "train/c/misfiled.png": "train/a/3.png",
    }
    assert "Copies: 3, 1 of them of a photo in another split." in summary(found)


@pytest.mark.parametrize(("pattern", "exposure"), [(r"(p\d+)_", 1), (None, 0.6)])
def test_shots_within_a_known_group_are_copies_only_if_their_labels_differ(tmp_path, pattern, exposure):
    files, features = {}, {}
    for n in range(24):
        second = detailed(n).crop((3, 2, 128, 96)).point(lambda level: level * exposure)
        for name, image in (
            (f"{'ab'[n % 2]}/p{n}_0.png", detailed(n)),
            (f"{'ab'[n % 2 or not n]}/p{n}_1.png", second),
        ):
            files[name], features[name] = encoded(image), features_of(n, n % 2) + 0.01 * len(files) % 0.02
    rows = rows_of(examined(tmp_path, files, features, group_pattern=pattern))
    assert {row.filename: row.copy_of for row in rows if row.copy_of} == {"b/p0_1.png": "a/p0_0.png"}


def test_defects_that_the_features_miss_are_not_called_wrong(tmp_path):
    features = {f"good/{n}.png": features_of(n, 0) for n in range(300)}
    features |= {f"defect/{n}.png": features_of(500 + n, int(n >= 6)) for n in range(14)}
    files = {name: encoded(picture(n)) for n, name in enumerate(features)}
    assert not [row for row in rows_of(examined(tmp_path, files, features)) if row.suggested != row.label]


def test_a_class_that_is_one_group_is_not_called_wrong_and_the_score_counts_groups(tmp_path):
    features = {f"{'ab'[n % 2]}/p{n}_0.png": features_of(n, n % 2) for n in range(40)}
    features |= {f"c/p99_{n}.png": features_of(50 + n, 2) for n in range(20)}
    files = {name: encoded(picture(n)) for n, name in enumerate(features)}
    found = examined(tmp_path, files, features, group_pattern=r"(p\d+)_")
    assert not len(found.findings["labels"])
    assert "There are too few distinct objects of 'c' to check their labels." in summary(found)
    assert (found.judge.merit.value, found.judge.merit.num_groups) == (pytest.approx(40 / 60), 41)
    assert found.judge.merit.interval[0] < 0.4  # Sixty independent images would give 0.54.


def test_a_doubt_is_the_probability_of_the_other_classes():
    logits, labels = (
        np.array([[2, 0, 0], [1, 0, 0], [0, 0, 0], [0, 90, 0], *(9 * np.eye(3))], np.float32),
        np.array([1, 1, 2, 1, 0, 1, 2]),
    )
    objective = task_for(Classes(tuple("abc"))).objective
    doubts = objective.doubts(np.tile(logits, (9, 1)), np.tile(labels, 9), np.arange(9 * len(labels)))
    np.testing.assert_allclose(doubts.doubt[:7], 1 - softmax(logits, 1)[range(7), labels], atol=1e-6)
    assert doubts.suggested[:4].tolist() == [0, 0, 2, 1]
    assert doubts.suspect[:4].tolist() == [True, False, False, False]


def test_a_group_cannot_vouch_for_its_own_wrong_label(tmp_path):
    features = {f"{'ab'[n % 2]}/p{n}_0.png": features_of(n, n % 2) for n in range(40)}
    features |= {f"a/p99_{n}.png": features_of(n, 1) + 3 * np.eye(WIDTH)[7] for n in range(6)}
    files = {name: encoded(picture(n)) for n, name in enumerate(features)}
    for pattern, count in ((None, 0), (r"(p\d+)_", 6)):
        rows = rows_of(examined(tmp_path, files, features, group_pattern=pattern))
        assert sum(row.suggested == "b" and "p99" in row.filename for row in rows) == count
    with pytest.raises(InputError, match="one group"):
        examined(tmp_path, files, features, group_pattern="png")


def test_a_fixed_cameras_frames_are_not_copies(tmp_path):
    scene = np.asarray(detailed(0)) // 2
    files = {f"{'ab'[n % 2]}/{n}.png": encoded(scene + picture(n, 96, 128) // 64) for n in range(16)}
    features = {name: np.array([np.cos(n / 50), np.sin(n / 50)]) for n, name in enumerate(files)}
    found = examined(tmp_path, files, features)
    assert not len(found.findings["copies"])
    assert any("tells the labels apart poorly" in note for note in summary(found))


def test_tags_are_doubted_either_way_and_unknown_ones_never():
    odds = np.array([[30, 1 / 4, 1 / 99], [2, 1, 99], [99, 99, 99]], np.float32)
    targets = np.array([[0, 1, np.nan], [0, 1, 1], [np.nan] * 3], np.float32)
    objective = task_for(Tags(tuple("abc"))).objective
    doubts = objective.doubts(*np.tile([np.log(odds), targets], (9, 1)), np.arange(9 * len(targets)))
    np.testing.assert_array_equal(doubts.suggested[:3], [[1, 0, np.nan], [0, 1, 1], [np.nan] * 3])
    np.testing.assert_allclose(doubts.doubt[:3], [30 / 31, 2 / 3, 0], rtol=1e-6)
    assert doubts.suspect[:3].tolist() == [True, False, False]


def test_numbers_are_doubted_by_the_usual_error():
    random = np.random.default_rng(0)
    truth = random.normal(500, 100, 2000)
    targets = np.stack([truth + random.normal(0, 10, 2000), np.full(2000, np.nan)], 1).astype(np.float32)
    targets[0, 0] = truth[0] + 80
    task = task_for(Numbers(("grams", "never known")).measured(targets))
    logits = (np.stack([truth, truth], 1) - task.targets.means) / task.targets.deviations
    doubts = task.objective.doubts(logits.astype(np.float32), targets, np.arange(len(targets)))
    assert doubts.doubt[0] == pytest.approx(8, rel=0.05)
    assert np.flatnonzero(doubts.suspect).tolist() == [0]
    assert task.targets.describe(doubts.suggested[0]) == f"{truth[0]:.0f}; ?"
