"""Made-up features stand in for a backbone's, so that what is wrong with each image is known."""

import dataclasses

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from tests.evaluation.test_report import Tags

from kerastrain.errors import InputError
from kerastrain.evaluation.audit import examine
from kerastrain.reports import audit_page
from kerastrain.sources.corrections import Correction
from kerastrain.tasks import MultiLabel, Regression, SingleLabel
from tests.evaluation.made_up import AWKWARD_NAMES
from tests.records.making import convert, detailed, encoded, picture, put

WIDTH = 24
ABOUT = audit_page.About("title", "command", "0", [])


def features_of(seed, kind):
    return 4 * np.eye(WIDTH)[kind] + np.random.default_rng(seed).normal(0, 0.4, WIDTH)


def examined(folder, files, features, **flags):
    data = convert(put(folder / "in", files), **flags)
    rows = [features[name] for name in data.catalog(*data.manifest.splits).filenames]
    return examine(data, SingleLabel(data.manifest.classes), np.array(rows, np.float32), 0)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    images = {f"train/{'abc'[n % 3]}/{n}.png": (detailed(n), features_of(n, n % 3)) for n in range(60)}
    images |= {
        "train/a/wrong.png": (detailed(70), features_of(70, 1)),
        "train/b/chair.png": (detailed(71), features_of(71, 9)),
        "train/a/cropped.png": (detailed(0).crop((20, 10, 110, 85)), features_of(0, 0) + 0.05),
        "test/b/mirrored.png": (
            detailed(1).transpose(Image.Transpose.FLIP_LEFT_RIGHT),
            features_of(1, 1) + 0.05,
        ),
        "train/c/alike.png": (detailed(72), features_of(2, 2) + 0.05),
    }
    files = {name: encoded(image) for name, (image, _) in images.items()}
    return examined(tmp_path_factory.mktemp("audit"), files, {name: x for name, (_, x) in images.items()})


def rows_of(found):
    return [found.row(index) for index in found.order]


def test_the_wrong_label_comes_first_with_the_right_one(found):
    first, *others = rows_of(found)
    assert (first.filename, first.label, first.suggested, first.suspect) == (
        "train/a/wrong.png",
        "a",
        "b",
        True,
    )
    assert {row.filename for row in others if row.suggested != row.label} <= {"train/b/chair.png"}


def test_the_stranger_is_the_greatest_outlier(found):
    assert found.row(found.worth_a_look()["outliers"][0]).filename == "train/b/chair.png"
    assert 0 < found.outliers.mean() < 0.05


def test_pixels_decide_what_is_a_copy_and_the_scored_or_larger_one_stays(found):
    assert {row.filename: row.copy_of for row in rows_of(found) if row.copy_of} == {
        "train/a/cropped.png": "train/a/0.png",
        "train/b/1.png": "test/b/mirrored.png",
    }
    assert "Copies: 2, of which 1 have a twin in another split." in found.notes()


def test_a_doubt_is_the_probability_of_the_other_classes():
    logits, labels = (
        np.array([[2, 0, 0], [1, 0, 0], [0, 0, 0], [0, 90, 0]], np.float32),
        np.array([1, 1, 2, 1]),
    )
    doubts = SingleLabel(tuple("abc")).doubts(logits, labels)
    np.testing.assert_allclose(doubts.doubt, 1 - softmax(logits, 1)[range(4), labels], atol=1e-6)
    assert doubts.suggested.tolist() == [0, 0, 2, 1]
    assert doubts.suspect.tolist() == [True, False, False, False]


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
    assert not len(found.copies)
    assert any("tell the labels apart poorly" in note for note in found.notes())


def test_the_page_has_one_card_for_each_finding_that_is_not_settled(found):
    def cards(*earlier):
        return sum(tag == "article" for tag, _ in Tags(audit_page.render(found, earlier, ABOUT)).tags)

    assert cards() == len(np.unique(np.concatenate(list(found.worth_a_look().values())))) >= 4
    assert cards(Correction("train/a/wrong.png", "a", "keep")) == cards() - 1
    assert cards(Correction("train/a/wrong.png", "a")) == cards()


def test_users_text_adds_no_markup(found):
    def structure(names):
        renamed = dataclasses.replace(found, task=SingleLabel(tuple(names[:3])))
        about = audit_page.About(names[0], names[1], "0", names)
        text = audit_page.render(renamed, [Correction(names[0], names[1], "drop")], about)
        return [(tag, list(attributes)) for tag, attributes in Tags(text).tags]

    assert structure(AWKWARD_NAMES) == structure(list("abcde"))


def test_tags_are_doubted_either_way_and_unknown_ones_never():
    odds = np.array([[30, 1 / 4, 1 / 99], [2, 1, 99], [99, 99, 99]], np.float32)
    targets = np.array([[0, 1, np.nan], [0, 1, 1], [np.nan] * 3], np.float32)
    doubts = MultiLabel(tuple("abc")).doubts(np.log(odds), targets)
    np.testing.assert_array_equal(doubts.suggested, [[1, 0, np.nan], [0, 1, 1], [np.nan] * 3])
    np.testing.assert_allclose(doubts.doubt, [30 / 31, 2 / 3, 0], rtol=1e-6)
    assert doubts.suspect.tolist() == [True, False, False]


def test_numbers_are_doubted_by_the_usual_error():
    random = np.random.default_rng(0)
    truth = random.normal(500, 100, 2000)
    targets = np.stack([truth + random.normal(0, 10, 2000), np.full(2000, np.nan)], 1).astype(np.float32)
    targets[0, 0] = truth[0] + 80
    task = Regression(("grams", "never known")).measured(targets)
    logits = (np.stack([truth, truth], 1) - task.means) / task.deviations
    doubts = task.doubts(logits.astype(np.float32), targets)
    assert doubts.doubt[0] == pytest.approx(8, rel=0.05)
    assert np.flatnonzero(doubts.suspect).tolist() == [0]
    assert task.describe(doubts.suggested[0]) == f"{truth[0]:.0f}; ?"


@pytest.mark.parametrize(
    ("task", "targets", "refused"),
    [
        (MultiLabel(("a b", "c?", "d")), [[0, 0, 0], [1, 1, np.nan], [0, np.nan, 1]], ["c", "a b, d"]),
        (
            Regression(("x", "y")),
            [[-1.5, np.nan], [2e-9, 12345678]],
            ["1", "?; ?", "1; nan", "1,234; 2", "1;"],
        ),
    ],
)
def test_a_described_target_is_read_back(task, targets, refused):
    for target in np.array(targets, np.float32):
        np.testing.assert_array_equal(task.read_target(task.describe(target)), target)
    for text in refused:
        with pytest.raises(InputError):
            task.read_target(text)
