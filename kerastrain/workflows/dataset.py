"""The input pipeline, handed over for a training loop of the user's own."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator

import tensorflow as tf

from kerastrain.config.training import DatasetConfig
from kerastrain.pipeline import tuning
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.order import Order
from kerastrain.pipeline.training import training_batches
from kerastrain.records.dataset import DataSet
from kerastrain.selection.table import input_for
from kerastrain.workflows.convert import open_data


def run(config: DatasetConfig, given: Collection[str]) -> tf.data.Dataset:
    """What the `given` flags leave open of the preprocessing is picked as `train` would pick it."""
    data = open_data(config.data, config.conversion, given)
    batches = _batches(data, config, given)
    batches.class_names = list(data.manifest.classes)  # as on the data sets that Keras makes
    return batches


def _batches(data: DataSet, config: DatasetConfig, given: Collection[str]) -> tf.data.Dataset:
    count = data.require_split(config.split).num_examples
    chosen = {name: value for name, value in config.input.values().items() if name in given}
    settings = input_for(data, {**chosen, "presets": False})
    size = min(config.batch_size, count)
    steps = -(-count // size)
    if config.split != "train":
        batches = evaluation_batches(data, config.split, settings.preprocessing, size)
        return batches.map(lambda images, targets, _: (images, targets))

    order = Order(num_examples=count, step_size=size, seed=config.seed, fills_last_step=True)
    epochs = itertools.count()

    def pipeline(epoch: int, cache_bytes: int) -> tf.data.Dataset:
        later = dataclasses.replace(order, first_step=epoch * steps)
        return training_batches(data, settings, later, cache_bytes).take(steps)

    def next_epoch() -> Iterator[tuple[tf.Tensor, ...]]:
        for step, batch in enumerate(pipeline(next(epochs), tuning.cache_bytes(config.cache_megabytes))):
            yield tuple(part[: count - step * size] for part in batch)

    specs = tuple(tf.TensorSpec((None, *spec.shape[1:]), spec.dtype) for spec in pipeline(0, 0).element_spec)
    batches = tf.data.Dataset.from_generator(next_epoch, output_signature=specs)
    return batches.apply(tf.data.experimental.assert_cardinality(steps))
