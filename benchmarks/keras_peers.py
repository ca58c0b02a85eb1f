"""Stock Keras and tf.data, written the way their guides and TensorFlow Model Garden teach."""

import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks.timing import Figures, Laps, throughput

_MEAN, _STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature((), tf.string),
    "image/class/label": tf.io.FixedLenFeature((), tf.int64),
}


def cifar10_input(data: str, batch: int, seconds: float) -> Figures:
    def prepare(encoded: tf.Tensor) -> tf.Tensor:
        padded = tf.image.resize_with_crop_or_pad(tf.io.decode_png(encoded, 3), 40, 40)
        return tf.image.random_flip_left_right(tf.image.random_crop(padded, (32, 32, 3)))

    return throughput(_batches(data, prepare, batch), lambda _: batch, seconds)


def photo_input(data: str, batch: int, seconds: float) -> Figures:
    return throughput(_photo_batches(data, 224, batch), lambda _: batch, seconds)


def lenet5_epoch(data: str) -> Figures:
    def prepare(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return (tf.image.resize(images[..., None], (32, 32)) / 255 - 0.1307) / 0.3081, labels

    arrays = np.load(data)
    examples = tf.data.Dataset.from_tensor_slices((arrays["images"], arrays["labels"])).shuffle(10_000)
    batches = (
        examples.batch(32, drop_remainder=True).map(prepare, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    )
    stack: list[Any] = [keras.Input((32, 32, 1))]
    for filters in (6, 16):
        stack += [layers.Conv2D(filters, 5, activation="relu", use_bias=False), layers.MaxPooling2D()]
    stack += [layers.Flatten(), layers.Dense(120, "relu"), layers.Dense(84, "relu"), layers.Dense(10)]
    laps = Laps(warm_up=1)
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [
            keras.callbacks.CSVLogger(Path(folder, "log.csv")),
            keras.callbacks.ModelCheckpoint(Path(folder, "last.weights.h5"), save_weights_only=True),
            keras.callbacks.LambdaCallback(on_epoch_end=lambda index, logs: laps.lap()),
        ]
        # An endless data set spares `fit` the wait for a dropped iterator at each epoch's end.
        _fit(keras.Sequential(stack), batches.repeat(), 2, len(batches), callbacks)
    return laps.figures()


def resnet_step(data: str, model: str, size: int, batch: int, steps: int) -> Figures:
    laps = Laps(warm_up=2)
    timer = keras.callbacks.LambdaCallback(on_train_batch_end=lambda index, logs: laps.lap())
    timer.async_safe = False
    _fit(_resnet(model, size), _photo_batches(data, size, batch), 1, steps + 2, [timer])
    return laps.figures()


def _fit(
    network: keras.Model, batches: tf.data.Dataset, epochs: int, steps: int, callbacks: list[Any]
) -> None:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.SGD(0.01, momentum=0.9), loss, metrics=["accuracy"])
    network.fit(batches, epochs=epochs, steps_per_epoch=steps, callbacks=callbacks, verbose=2)


def _batches(folder: str, prepare: Any, batch: int) -> tf.data.Dataset:
    def load(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        fields = tf.io.parse_single_example(record, _FEATURES)
        return (tf.cast(prepare(fields["image/encoded"]), tf.float32) - _MEAN) / _STD, fields[
            "image/class/label"
        ]

    files = tf.data.Dataset.from_tensor_slices([str(path) for path in Path(folder).glob("train-*.tfrecord")])
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE).cache()
    examples = records.shuffle(1000).repeat().map(load, tf.data.AUTOTUNE, deterministic=False)
    return examples.batch(batch, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def _photo_batches(folder: str, size: int, batch: int) -> tf.data.Dataset:
    def prepare(encoded: tf.Tensor) -> tf.Tensor:
        corner, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1.0),
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.io.decode_and_crop_jpeg(encoded, tf.concat([corner[:2], extent[:2]], 0), 3)
        return tf.image.resize(tf.image.random_flip_left_right(crop), (size, size))

    return _batches(folder, prepare, batch)


def _resnet(name: str, size: int) -> keras.Model:
    def unit(x: Any, filters: int, kernel: int, stride: int = 1) -> Any:
        return layers.BatchNormalization()(layers.Conv2D(filters, kernel, stride, "same", use_bias=False)(x))

    images = keras.Input((size, size, 3))
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(unit(images, 64, 7, 2)))
    for stage, blocks in enumerate((2, 2, 2, 2) if name == "resnet18" else (3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if name == "resnet18":
                y = unit(layers.ReLU()(unit(x, width, 3, stride)), width, 3)
            else:
                y = layers.ReLU()(unit(layers.ReLU()(unit(x, width, 1)), width, 3, stride))
                y = unit(y, 4 * width, 1)
            x = layers.ReLU()(y + (x if x.shape == y.shape else unit(x, y.shape[-1], 1, stride)))
    return keras.Model(images, layers.Dense(5)(layers.GlobalAveragePooling2D()(x)))
