import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import kerastrain
from kerastrain.records import duplicates, twins
from kerastrain.records.encoding import store
from tests.records.making import detailed, encoded


def signatures(pictures):
    kept = [store(encoded(np.asarray(one).clip(0, 255).astype(np.uint8), "JPEG")) for one in pictures]
    found = b"".join(twins.signature(one.preview, one.width, one.height) for one in kept)
    return np.frombuffer(found, np.uint8).reshape(-1, twins.SIGNATURE_BYTES)


def grain(random, shape, sigma):
    noise = ndimage.gaussian_filter(random.normal(size=shape), sigma)
    return noise / noise.std()


def tile_shots(random, exposures=(0.3, 0.6, 1, 1.5, 2.4)):
    """A ground grey tile under uneven light, cut out a little differently each time. The last shot clips."""
    tile = 95 + 8 * grain(random, (120, 160), (25, 1)) + 5 * grain(random, (120, 160), 1.5)
    tile[:3] = tile[:, :3] = 20
    for exposure in exposures:
        light = exposure * (1 + random.normal(0, 0.15) * np.linspace(-1, 1, 160))
        top, left, bottom, right = random.integers(1, 7, 4)
        yield (tile * light + random.normal(0, 2, tile.shape))[top:-bottom, left:-right]


def parts(random, count):
    """Different parts under a fixed camera. Every other one has a spot."""
    scene = 120 + 30 * grain(random, (96, 96), 3)
    for number in range(count):
        part = scene + 3 * grain(random, (96, 96), 2)
        top, left = random.integers(5, 88, 2)
        part[top : top + 2, left : left + 2] *= number % 2
        yield part


@pytest.mark.parametrize(("objects", "shots"), [(2, 5), (3, 2), (30, 5), (5, 20)])
def test_shots_of_one_tile_are_joined_in_any_order(objects, shots):
    random = np.random.default_rng(0)
    found = signatures(
        shot for _ in range(objects) for shot in tile_shots(random, np.geomspace(0.4, 2.4, shots))
    )
    order = random.permutation(len(found))
    partition, truth = twins.link(found[order]), order // shots
    np.testing.assert_array_equal(partition[:, None] == partition, truth[:, None] == truth)


def test_a_large_set_is_searched_in_cells_and_loses_few_twins(monkeypatch):
    random = np.random.default_rng(0)
    found = signatures(shot for _ in range(300) for shot in tile_shots(random, (0.6, 1, 1.5)))
    monkeypatch.setattr(twins, "_CELL", 290)
    partition = twins.link(found)
    np.testing.assert_array_equal(partition // 3, np.arange(900) // 3)
    assert len(set(partition)) <= 315
    assert twins.have_twins(found[::3], np.delete(found, np.s_[::3], 0)).mean() >= 0.95


@pytest.mark.parametrize("count", [12, 120])
def test_parts_under_a_fixed_camera_stay_apart(count):
    found = signatures(parts(np.random.default_rng(0), count))
    assert len(set(twins.link(found))) == count
    assert not twins.have_twins(found[:4], found[4:]).any()


def test_look_alikes_that_are_under_half_of_a_class_stay_apart_but_for_a_real_copy(tmp_path):
    random = np.random.default_rng(0)
    scenes = [120 + 40 * grain(random, (128, 128), 16) for _ in range(3)]
    pictures = [scenes[n % 3] + 3 * grain(random, (128, 128), 1.5) for n in range(30)]
    images = [Image.fromarray(one.clip(0, 255).astype(np.uint8)) for one in pictures]
    images.append(images[3].resize((200, 200)))
    thumbnails = io.BytesIO(b"".join(duplicates.thumbnail(one, *one.size) for one in images))
    assert np.bincount(duplicates.near_groups(np.arange(31), thumbnails)).max() >= 10
    (folder := tmp_path / "in/good").mkdir(parents=True)
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    catalog = kerastrain.convert(folder.parent, tmp_path / "shards", val_fraction=0).catalog("train")
    shared = np.bincount(catalog.groups)[catalog.groups] > 1
    assert sorted(np.array(catalog.filenames)[shared]) == ["good/3.png", "good/30.png"]


def test_a_film_is_cut_into_runs_of_frames():
    view = 128 + 40 * grain(np.random.default_rng(0), (64, 464), 1.5)
    partition = twins.link(signatures(view[:, left : left + 64] for left in range(0, 400, 2)))
    assert np.bincount(partition).max() <= 25
    assert np.mean(partition[1:] == partition[:-1]) > 0.85


def test_tiny_and_blank_pictures_are_never_twins():
    tiny = [detailed(number // 2).resize((32, 32)) for number in range(10)]
    blank = [np.full((64, 64), level) for level in (0, 0, 90, 90, 255, 255)]
    for pictures in (tiny, blank, tiny + blank, blank[:1], []):
        assert twins.link(signatures(pictures)).tolist() == list(range(len(pictures)))


@pytest.mark.parametrize(("side", "resized"), [(96, 200), (96, 40), (32, 96)])
def test_resized_copies_are_known_in_another_set(side, resized):
    pictures = [detailed(number).resize((side, side)) for number in range(14)]
    asked = signatures(one.resize((resized, resized)) for one in pictures[8:])
    assert twins.have_twins(asked, signatures(pictures[:11])).tolist() == [True] * 3 + [False] * 3
    assert not twins.have_twins(asked, asked[:0]).any()


def test_copies_join_through_one_another_and_the_first_stands_for_them():
    base = np.asarray(detailed(0)) // 2
    pictures = [np.asarray(detailed(1)), base + 2, base, base + 1, base]
    thumbnails = b"".join(duplicates.thumbnail(Image.fromarray(one), 128, 96) for one in pictures)
    assert duplicates.near_groups(np.array([0, 1, 2, 3, 2]), io.BytesIO(thumbnails)).tolist() == [
        0,
        1,
        1,
        1,
        1,
    ]
