import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerastrain.records.splitting import hold_out, quotas
from tests.records.making import convert, encoded, photo, picture, placed, put, warnings


def test_quotas_by_hand():
    assert quotas(np.repeat([0, 1, 2, 3], [100, 27, 12, 1]), 0.1).tolist() == [10, 3, 1, 0]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1), st.floats(0.01, 0.99))
def test_groups_stay_whole_and_classes_keep_an_image(images, fraction):
    labels, groups = np.array(images).T
    held = hold_out(labels, groups, quotas(labels, fraction), seed=0)
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels)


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
