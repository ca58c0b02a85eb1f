"""Time of one weight update against Keras's own optimizer, and the speed of each augmentation.

Usage: python benchmarks/updates.py [--models=lenet5,resnet50] [--repeats=20]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

from kerastrain.runtime import load_tensorflow

AUGMENTATIONS: list[dict[str, Any]] = [
    {"color_jitter": 0.4},
    {"randaugment": 2},
    {"cutout": 12},
    {"erasing": 0.25},
    {"mixup": 0.2},
    {"cutmix": 1},
]
UPDATES_PER_CALL = 10


def median_seconds(functions: list[Callable[[], object]], repeats: int) -> list[float]:
    """Takes the functions in turn, so that a busy machine slows all alike. The first round warms up."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, taken in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def compare_updates(model: str, repeats: int) -> None:
    import keras
    import tensorflow as tf

    from kerastrain.config.model import ModelConfig
    from kerastrain.config.optimization import OptimizerConfig
    from kerastrain.models.build import build_network
    from kerastrain.training.optimizers import build_optimizer

    network = build_network(ModelConfig(model=model), (32, 32, 3), 10, "float32", 0).model
    variables = network.trainable_variables
    gradients = [tf.random.normal(variable.shape) for variable in variables]

    def updater(optimizer: keras.optimizers.Optimizer) -> Callable[[], object]:
        optimizer.build(variables)

        @tf.function
        def run(grads: list[tf.Tensor]) -> None:
            for _ in tf.range(UPDATES_PER_CALL):
                optimizer.apply(grads, variables)

        return lambda: run(gradients)

    for name, stock in {
        "sgdw": keras.optimizers.SGD(momentum=0.9, weight_decay=0.01),
        "adamw": keras.optimizers.AdamW(weight_decay=0.01),
    }.items():
        config = OptimizerConfig(optimizer=name, weight_decay=0.01, weight_decay_on="all")
        ours, theirs = median_seconds([updater(build_optimizer(config, network)), updater(stock)], repeats)
        milliseconds = 1000 * ours / UPDATES_PER_CALL
        print(f"{model:10} {name:6} {milliseconds:8.2f} ms, {theirs / ours:.1f}x as fast as Keras's")


def time_augmentation(flags: dict[str, Any], side: int, count: int, repeats: int) -> None:
    import tensorflow as tf

    from kerastrain.config.pipeline import AugmentConfig
    from kerastrain.pipeline.augment import augment, mix
    from kerastrain.pipeline.order import Draws

    config = AugmentConfig(**flags)
    images = tf.cast(
        tf.random.uniform((count, side, side, 3), 0, 256), "float32" if config.mixes else "uint8"
    )

    @tf.function
    def run(batch: tf.Tensor, epoch: tf.Tensor) -> object:
        draws = Draws(0, epoch, tf.constant(0), tf.constant(count))
        return (
            mix(batch, tf.one_hot(tf.range(count) % 10, 10), config, draws)
            if config.mixes
            else augment(batch, config, draws)
        )

    (seconds,) = median_seconds([lambda: run(images, tf.constant(0))], repeats)
    print(f"{side:3} px {next(iter(flags)):13} {count / seconds:10,.0f} images/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="lenet5,resnet50")
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    load_tensorflow()
    for model in arguments.models.split(","):
        compare_updates(model, arguments.repeats)
    for side, count in ((32, 256), (224, 32)):
        for flags in AUGMENTATIONS:
            time_augmentation(flags, side, count, arguments.repeats)


if __name__ == "__main__":
    main()
