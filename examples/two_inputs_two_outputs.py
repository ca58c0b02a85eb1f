"""One step class for a network with several inputs and outputs, in mixed precision."""

import keras
import numpy as np
import tensorflow as tf

import kerastrain


def build_network() -> keras.Model:
    left, right = keras.Input((4,), name="left"), keras.Input((4,), name="right")
    joined = keras.layers.Concatenate()([left, right])
    hidden = keras.layers.Dense(64, activation="relu", dtype="mixed_float16")(joined)
    outputs = {"larger": keras.layers.Dense(2)(hidden), "gap": keras.layers.Dense(1)(hidden)}
    return keras.Model({"left": left, "right": right}, outputs)


def main() -> dict[str, list[float]]:
    keras.utils.set_random_seed(0)
    left, right = np.random.default_rng(0).normal(size=(2, 1024, 4)).astype(np.float32)
    gap = (right - left).mean(1, keepdims=True)
    targets = {"larger": (gap[:, 0] > 0).astype(np.int32), "gap": gap}
    examples = tf.data.Dataset.from_tensor_slices(({"left": left, "right": right}, targets))

    # The float16 layer switches loss scaling on.
    step = kerastrain.TrainStep(
        build_network(),
        loss={"larger": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "gap": "mse"},
        optimizer=keras.optimizers.Adam(0.01),
        metrics={"gap_error": lambda targets, outputs: tf.abs(targets["gap"] - outputs["gap"])},
    )
    run = kerastrain.run_loop(
        step, examples.skip(128).batch(32), epochs=10, validation=examples.take(128).batch(32)
    )
    loss, error = run.history["val_loss"][-1], run.history["val_gap_error"][-1]
    print(f"Validation: loss {loss:.3f}, gap error {error:.3f}")
    return run.history


if __name__ == "__main__":
    main()
