import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerastrain.errors import InputError
from kerastrain.records.splitting import TEST, TRAIN, VALIDATION, assign, draw, folds
from tests.records.making import (
    convert,
    encoded,
    examples,
    fixed_camera,
    photo,
    picture,
    placed,
    put,
    warnings,
)

images = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1)  # (stratum, group)


def test_the_split_is_stratified_and_follows_the_seed(tmp_path):
    source = put(tmp_path / "in", [f"a/{n}.png" for n in range(40)] + [f"b/{n}.png" for n in range(10)])
    first, second = (convert(source, val_fraction=0.2, split_seed=seed) for seed in (0, 1))
    assert first.manifest.splits["validation"].class_counts == (8, 2)
    assert first.manifest.splits["train"].class_counts == (32, 8)
    assert placed(first) != placed(second)


def test_copies_stay_on_one_side(tmp_path):
    files = {}
    for n in range(20):
        files[f"{n % 2}/{n}-original.jpg"] = files[f"{n % 2}/{n}-copy.jpg"] = encoded(
            photo(n), "JPEG", quality=95
        )
        files[f"{n % 2}/{n}-small.jpg"] = encoded(photo(n).resize((80, 60)), "JPEG", quality=70)
    places = placed(convert(put(tmp_path / "in", files), val_fraction=0.5))
    sides = {(name.split("-")[0], split) for name, (split, _) in places.items()}
    assert len(sides) == 20
    assert sum(split == "validation" for _, split in sides) == 10


def test_a_fixed_camera_still_gets_a_validation_split(tmp_path):
    scene = np.asarray(photo(0, 48, 48)) // 2
    files = {f"{n % 2}/{n}.png": encoded(scene + picture(n, 48, 48) // 64) for n in range(20)}
    data = convert(put(tmp_path / "in", files), val_fraction=0.2)
    assert data.manifest.splits["validation"].class_counts == (2, 2)
    assert "nearly the same" in warnings(data)


def drawn(count, seed):
    return draw(np.random.default_rng(seed).integers(0, 2**32, count).astype(np.uint64), 0)


@given(images, st.floats(0.01, 0.49), st.sampled_from([0, 0.1, 0.5]))
def test_no_group_is_divided_and_every_stratum_trains(images, val_fraction, test_fraction):
    strata, groups = np.array(images).T
    must_train = groups % 7 == 0
    sides = assign(strata, groups, drawn(31, 0)[groups], val_fraction, test_fraction, must_train)
    assert len(set(zip(groups, sides, strict=True))) == len(set(groups))
    assert set(strata[sides == TRAIN]) == set(strata)
    assert (sides[must_train] == TRAIN).all()


def test_every_class_that_can_spare_an_image_is_in_every_split():
    strata = np.repeat([0, 1, 2, 3, 4], [200, 9, 4, 3, 1])
    sides = assign(strata, np.arange(len(strata)), drawn(len(strata), 0), 0.1, 0.05)
    counts = [np.bincount(strata[sides == side], minlength=5).tolist() for side in (VALIDATION, TEST)]
    assert counts[0] == [20, 1, 1, 1, 0]
    assert counts[1][:3] == [10, 1, 1]


def test_a_rare_class_inside_mixed_groups_is_in_every_split():
    groups = np.arange(300) // 10
    strata = np.isin(np.arange(300), [0, 1, 10, 11, 20, 21, 30]).astype(int)
    for seed in range(20):
        sides = assign(strata, groups, drawn(30, seed)[groups], 0.1, 0.1)
        assert set(sides[strata == 1]) == set(sides[strata == 0]) == {TRAIN, VALIDATION, TEST}


@pytest.mark.parametrize(("classes", "before", "size"), [(5, 120, 1), (37, 15, 1), (2, 60, 5)])
def test_few_images_move_when_a_third_more_arrive(classes, before, size):
    after = before * 4 // 3
    groups = np.arange(classes * after * size) // size
    strata, old, moved = groups // after, groups % after < before, []
    for seed in range(20):
        draws = drawn(classes * after, seed)[groups]
        first, second = assign(strata[old], groups[old], draws[old], 0.1), assign(strata, groups, draws, 0.1)
        moved.append((first != second[old]).mean())
    assert np.mean(moved) < 0.03


def test_the_side_follows_the_content_through_growth_and_renaming(tmp_path):
    def sides(folder, names):
        files = {names.format(n % 3, n): encoded(picture(n)) for n in range(600 if "new" in names else 450)}
        data = convert(put(tmp_path / folder, files), val_fraction=0.1)
        return {int(re.search(r"(\d+)\.", name)[1]): split for name, (split, _) in placed(data).items()}

    before, after = sides("before", "{}/{}.png"), sides("after", "{}/new-{}.png")
    assert sum(before[n] != after[n] for n in before) < 0.03 * 450
    assert Counter(after.values()) == {"train": 540, "validation": 60}


@pytest.fixture
def parts(tmp_path):
    """20 parts with 4 photos each. One photo of every other part shows a defect."""
    names = [f"{'defect' if n % 8 == 0 else 'ok'}/part{n // 4}_{n % 4}.png" for n in range(80)]
    return put(tmp_path / "in", names)


def test_groups_from_a_pattern_are_stored_and_stay_whole(parts):
    data = convert(parts, group_pattern=r"(part\d+)_", val_fraction=0.2, test_fraction=0.2)
    assert {name: split.class_counts for name, split in data.manifest.splits.items()} == {
        "train": (6, 42),
        "validation": (2, 14),
        "test": (2, 14),
    }
    stored = [(split, f["image/group"].decode(), f["image/filename"].decode()) for split, f in examples(data)]
    assert all(f"/{group}_" in name for _, group, name in stored)
    assert len({(split, group) for split, group, _ in stored}) == 20
    assert np.unique(data.catalog("train").groups, return_counts=True)[1].tolist() == [4] * 12
    assert (data.manifest.held_out, warnings(data)) == (("validation", "test"), "")


def test_a_copy_joins_two_given_groups(parts):
    put(parts, {"ok/part2_9.png": (parts / "ok/part1_1.png").read_bytes()})
    catalog = convert(parts, group_pattern=r"part\d+").catalog("train")
    group = dict(zip(catalog.filenames, catalog.groups, strict=True))
    assert group["ok/part1_3.png"] == group["ok/part2_2.png"] != group["ok/part3_1.png"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"group_pattern": "patient"}, "matches no image's path, such as defect/part0_0.png"),
        ({"group_pattern": "(part"}, "not a regular expression"),
        ({"group_pattern": "part", "group_column": "part"}, "Give one of them"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "leave nothing to train on"),
    ],
)
def test_flags_that_cannot_work_are_refused(parts, flags, message):
    with pytest.raises(InputError, match=message):
        convert(parts, **flags)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"ok/(part\d+)", "10 image(s) do not match --group_pattern"),
        (r"part\d+_\d", "gives every image a group of its own"),
        (r"part", "too few distinct images"),
        (r"defect|ok/part\d+", "The validation split has no image of 'defect'"),
        (r"_\d", "has 25% of the images, though --val_fraction=0.1"),
    ],
)
def test_a_doubtful_pattern_is_reported(parts, pattern, message):
    assert message in warnings(convert(parts, group_pattern=pattern, val_fraction=0.1))


def test_the_sources_own_splits_stand_with_a_warning(tmp_path):
    source = put(tmp_path / "in", ["train/a/p1_0.png", "train/a/p2_0.png", "test/a/p1_1.png"])
    data = convert(source, group_pattern=r"p\d", test_fraction=0.5)
    assert "own splits (train and test) divide 1 group(s): 'p1'" in warnings(data)
    assert "--test_fraction=0.5 has no effect" in warnings(data)
    assert placed(data)["test/a/p1_1.png"] == ("test", "a")


@pytest.mark.parametrize("kind", ["factory", "film"])
def test_a_class_of_look_alikes_is_in_every_split(tmp_path, kind):
    data = convert(put(tmp_path / "in", fixed_camera(kind, 120)), val_fraction=0.1, test_fraction=0.1)
    # A film's neighbouring frames are a group, and a share is met only to within one group.
    sizes = np.unique(data.catalog(*data.manifest.splits).groups, return_counts=True)[1]
    assert sizes.max() <= (2 if kind == "factory" else 20)
    for split in ("validation", "test"):
        other, still = data.manifest.splits[split].class_counts
        assert abs(other - 6) <= 1 and abs(still - 6) <= (1 if kind == "factory" else 3)
    assert "'still' look nearly the same" in warnings(data)


@given(images, st.integers(2, 6))
def test_folds_divide_no_group_and_none_is_empty(images, count):
    strata, groups = np.array(images).T
    dealt = folds(strata, groups, count, seed=0)
    assert len(set(zip(groups, dealt, strict=True))) == len(set(groups))
    assert set(dealt) == set(range(dealt.max() + 1)) and dealt.max() < count


@pytest.mark.parametrize(("total", "size"), [(200, 1), (200, 2), (12_000, 2)])
def test_folds_are_stratified_and_follow_the_seed(total, size):
    groups = np.arange(total) // size
    strata = (groups % 10 == 0).astype(int)
    dealt = folds(strata, groups, 5, seed=0)
    assert np.bincount(dealt).tolist() == [total // 5] * 5
    assert np.bincount(dealt[strata == 1]).tolist() == [total // 50] * 5
    assert (dealt == folds(strata, groups, 5, seed=0)).all()
    assert (dealt != folds(strata, groups, 5, seed=1)).mean() > 0.5
