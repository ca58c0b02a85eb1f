import dataclasses
import io
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain
from kerastrain.config.data import ConversionConfig
from kerastrain.config.pipeline import InputConfig, Preprocessing
from kerastrain.pipeline.evaluation import evaluation_batches, validation_batches
from kerastrain.pipeline.order import Order, Share
from kerastrain.pipeline.preprocess import normalise_bytes
from kerastrain.pipeline.reading import naming_damage, stored_bytes
from kerastrain.pipeline.training import augmented_samples, training_batches
from kerastrain.records.dataset import DataSet
from kerastrain.records.writer import write_data_set
from kerastrain.runs.upgrade import CONVERTERS
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from tests.records.making import encoded, photo, put

ORDER = Order(num_examples=48, step_size=8, seed=3)
ALL_IN_MEMORY = 2**30


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    images = np.random.default_rng(0).integers(0, 256, (48, 12, 12, 3), np.uint8)
    np.savez(folder / "data.npz", x_train=images, y_train=np.arange(48) % 3)
    return kerastrain.convert(folder / "data.npz", folder / "shards", val_fraction=0, num_shards=3)


def images_of(data, config, order, steps, cache=ALL_IN_MEMORY, augment=None):
    batches = training_batches(data, config, order, cache, augment).take(steps * order.share.local_replicas)
    return np.stack([images for images, _ in batches]).reshape(steps, -1, *config.preprocessing.shape)


def test_each_epoch_is_a_new_permutation_and_the_remainder_is_dropped():
    spans = list(Order(num_examples=50, step_size=8, seed=0, most_steps=4).spans().take(4))
    assert [(int(span.epoch), int(span.start), len(span.indices)) for span in spans] == [
        *((0, 0, 32), (0, 32, 16), (1, 0, 32), (1, 32, 16))
    ]
    first, second = (np.concatenate([span.indices for span in pair]) for pair in (spans[:2], spans[2:]))
    assert len(set(first)) == len(set(second)) == 48
    assert set(first) != set(second)


@pytest.mark.parametrize(
    ("source", "crop"),
    [("small", "pad"), ("small", "resized"), ("tiny_data", "pad"), ("tiny_data", "resized")],
)
def test_batches_depend_only_on_seed_and_position(request, source, crop):
    data = request.getfixturevalue(source)
    config = InputConfig.of({"image_size": 12, "crop": crop, "flip": "random", "cutout": 3, "mixup": 1})
    whole = images_of(data, config, ORDER, 14)

    resumed = images_of(data, config, dataclasses.replace(ORDER, first_step=4), 10)
    np.testing.assert_array_equal(resumed, whole[4:])
    second_worker = images_of(data, config, dataclasses.replace(ORDER, share=Share(1, 2, 2)), 14, cache=0)
    np.testing.assert_allclose(second_worker, whole[:, 4:], atol=1e-6)
    assert not np.array_equal(whole[0], whole[6])


@pytest.mark.parametrize("fitting", [{"image_size": 24}, {"image_size": 24, "crop_fraction": 0.8}])
def test_the_cache_budget_does_not_change_the_batches(small, fitting):
    config = InputConfig.of({"crop": "none", "flip": "random", **fitting})
    budgets = [0, 2 * stored_bytes(small, "train"), ALL_IN_MEMORY]  # the second has no room for larger images
    from_disk, *others = (images_of(small, config, ORDER, 7, cache) for cache in budgets)
    for held in others:
        np.testing.assert_array_equal(held, from_disk)


@pytest.mark.parametrize("source", ["small", "tiny_data"])
def test_without_augmentation_training_sees_what_evaluation_sees(request, source):
    data = request.getfixturevalue(source)
    settings = Preprocessing(image_size=10, mean=(0.4, 0.5, 0.6), std=(0.2,))

    def examples(batches):
        return sorted((int(label), image.numpy().tobytes()) for image, label, *_ in batches.unbatch())

    trained = training_batches(data, InputConfig(preprocessing=settings), ORDER, 0).take(6)
    assert examples(trained) == examples(evaluation_batches(data, "train", settings, 7))


@pytest.mark.parametrize("source", ["small", "tiny_data"])
def test_a_whole_window_is_padded_as_evaluation_pads(request, source):
    data = request.getfixturevalue(source)
    flags = {"image_size": "12,30", "resize": "pad", "crop_area": "1,1", "crop_aspect": "1,1"}
    cropped, whole = (
        augmented_samples(data, InputConfig.of({**flags, "crop": crop}), 8, 0)[0]
        for crop in ("resized", "none")
    )
    assert cropped.shape == (8, 12, 30, 3) and (whole[:, :, :5] == 0).all()
    np.testing.assert_array_equal(cropped.any(-1), whole.any(-1))


def test_reading_from_disk_rounds_as_reading_from_memory_does(small):
    config = InputConfig.of({"image_size": 75, "color_jitter": 0.4, "mixup": 0.3})
    order = dataclasses.replace(ORDER, step_size=5, first_step=2)  # An epoch is spans of 4, 4 and 1 steps.
    np.testing.assert_array_equal(
        *(images_of(small, config, order, 20, cache) for cache in (0, ALL_IN_MEMORY))
    )


@pytest.mark.parametrize(("flags", "dtype"), [({"cutout": 3}, tf.uint8), ({"mixup": 1}, tf.float32)])
def test_batches_for_a_gpu_are_bytes_where_that_changes_nothing(small, flags, dtype):
    config = InputConfig.of({"image_size": 12, "mean": "0.4,0.5,0.6", "std": 0.2, **flags})
    sent = next(iter(training_batches(small, config, ORDER, ALL_IN_MEMORY, as_bytes=True)))
    assert sent[0].dtype == dtype
    finished = normalise_bytes(sent, config.preprocessing)[0]
    np.testing.assert_array_equal(finished, images_of(small, config, ORDER, 1)[0])


def test_a_users_function_gets_each_batch_on_0_to_255(small):
    def invert(images):
        if tf.shape(images)[0] == ORDER.step_size:  # Plain Python conditions work.
            images = 255 - images
        return images

    config = InputConfig.of({"image_size": 12, "flip": "random"})
    inverted = images_of(small, config, ORDER, 3, augment=invert)
    np.testing.assert_allclose(inverted, 1 - images_of(small, config, ORDER, 3), atol=1e-6)
    shown = augmented_samples(small, config, 8, ORDER.seed)[0]
    np.testing.assert_allclose(255 - shown, inverted[0] * 255, atol=1e-3)
    with pytest.raises(kerastrain.InputError, match="must return that shape"):
        images_of(small, config, ORDER, 1, augment=lambda images: images[:, :6])


def test_a_users_keras_layer_is_random_and_resumes_exactly(small):
    def layer():
        return keras.Sequential([keras.layers.RandomRotation(0.3), keras.layers.RandomBrightness(0.2)])

    config = InputConfig.of({"image_size": 12})
    whole = images_of(small, config, ORDER, 8, augment=layer())
    resumed = images_of(small, config, dataclasses.replace(ORDER, first_step=3), 5, augment=layer())
    np.testing.assert_array_equal(resumed, whole[3:])
    shifts = (whole - images_of(small, config, ORDER, 8)).mean((2, 3, 4))
    assert np.abs(shifts[0] - shifts[1]).mean() > 0.03


def test_a_users_layer_that_draws_from_the_global_seed_does_not_repeat_itself(small):
    noise = keras.layers.Lambda(lambda images: images * 0 + keras.random.uniform(()))
    assert len(np.unique(images_of(small, InputConfig.of({"image_size": 12}), ORDER, 6, augment=noise))) > 1


def test_enlarged_images_are_within_one_level_of_evaluations(small):
    settings = Preprocessing(image_size=20)
    trained = images_of(small, InputConfig(preprocessing=settings), ORDER, 1)[0]
    evaluated = next(iter(evaluation_batches(small, "train", settings, 48)))[0].numpy()
    indices = next(iter(ORDER.spans())).indices.numpy()
    np.testing.assert_allclose(trained, evaluated[indices], atol=1.01 / 255)


def test_a_scaled_jpeg_window_shows_the_same_place_as_a_lossless_one(tmp_path):
    y, x = np.mgrid[:403, :517]
    picture = Image.fromarray(np.dstack([y * 255 // 403, x * 255 // 517, 0 * x]).astype(np.uint8))
    samples = []
    for kind in ("jpeg", "png"):
        for index in range(8):
            (tmp_path / kind / str(index % 2)).mkdir(parents=True, exist_ok=True)
            picture.save(tmp_path / kind / str(index % 2) / f"{index}.{kind}", quality=95)
        data = kerastrain.convert(tmp_path / kind, tmp_path / f"{kind}-shards", val_fraction=0)
        config = InputConfig.of({"image_size": 40, "crop": "resized"})
        samples.append(augmented_samples(data, config, 8, seed=0)[0].astype(int))
    assert np.abs(samples[0] - samples[1]).mean() < 2
    assert samples[0].std(0).mean() > 5


def test_evaluation_decodes_as_pillow_does(tiny_data):
    record = next(tiny_data.iter_records("test"))
    expected = Image.open(io.BytesIO(record.encoded)).resize((32, 32), Image.BICUBIC)
    settings = Preprocessing(image_size=32, resize="squash", interpolation="bicubic")
    images, _, names = next(iter(evaluation_batches(tiny_data, "test", settings, 4)))
    assert names[0].numpy().decode() == record.filename
    np.testing.assert_allclose(images[0] * 255, expected, atol=1.01)


def test_replicas_take_equally_many_validation_batches_and_every_example_once(tiny_data):
    settings = Preprocessing(image_size=8)
    parts = [list(validation_batches(tiny_data, settings, 7, Share(worker, 2, 2), 0)) for worker in (0, 1)]
    assert len(parts[0]) == len(parts[1]) == 2
    real = [image.numpy().tobytes() for part in parts for images, _, w in part for image in images[w > 0]]
    assert len(real) == len(set(real)) == 15


@pytest.mark.parametrize("cache", [0, ALL_IN_MEMORY])
def test_a_damaged_shard_is_named(small, tmp_path, cache):
    data = DataSet.open(shutil.copytree(small.folder, tmp_path / "copy"))
    shard = data.shard_paths("train")[1]
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    with pytest.raises(kerastrain.InputError, match=shard.name), naming_damage(data):
        images_of(data, InputConfig.of({"image_size": 12}), ORDER, 6, cache)


@pytest.mark.parametrize("crop", ["none", "resized"])
def test_an_image_that_tensorflow_cannot_decode_is_named(tmp_path, crop):
    files = {f"a/{number}.jpg": encoded(photo(number), "JPEG") for number in range(4)}
    files["a/2.jpg"] = files["a/2.jpg"][:-2] + bytes(40)
    conversion = ConversionConfig(val_fraction=0)
    source = open_source(Tree.at(put(tmp_path / "in", files)), conversion.source)
    (tmp_path / "old").mkdir()
    write_data_set(source, tmp_path / "old", conversion, CONVERTERS[1])  # which does not mend it
    data = DataSet.open(tmp_path / "old")
    config = InputConfig.of({"image_size": 12, "crop": crop, "crop_area": (1, 1)})
    with pytest.raises(kerastrain.InputError, match=r"decode 1 image.*\n  a/2.jpg\n"):
        augmented_samples(data, config, 4, seed=0)
