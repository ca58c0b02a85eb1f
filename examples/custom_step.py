"""A training step of one's own, on data from an indexable Python object."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

import kerastrain


class Samples:
    def __init__(self) -> None:
        random = np.random.RandomState(4)
        self.inputs = random.randn(5, 5).astype(np.float32)
        self.targets = random.randn(5, 1).astype(np.int32).astype(np.float32)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs[index], self.targets[index]


class DictStep(kerastrain.TrainStep):
    """Takes its batches as dicts, and logs one more value."""

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        logs = super().train_step((data["inputs"], data["targets"]))
        return logs | {
            "weight_norm": tf.linalg.global_norm([v.value for v in self.network.trainable_weights])
        }


def main() -> list[float]:
    keras.utils.set_random_seed(0)
    network = keras.Sequential(
        [keras.Input((5,)), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(1)]
    )
    samples = Samples()
    inputs, targets = zip(*(samples[index] for index in range(len(samples))), strict=True)
    dataset = tf.data.Dataset.from_tensors({"inputs": np.stack(inputs), "targets": np.stack(targets)})

    step = DictStep(network, "mse", keras.optimizers.Adam(0.001), sens=1.0)
    history = kerastrain.run_loop(step, dataset, steps=300).history
    for index in (0, 99, 199, 299):
        print(
            f"step {index + 1}: loss {history['loss'][index]:.2g}, norm {history['weight_norm'][index]:.2f}"
        )
    return history["loss"]


if __name__ == "__main__":
    main()
