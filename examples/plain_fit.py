"""Feeds Keras's own `fit` from kerastrain's input pipeline.

python examples/plain_fit.py
"""

import kerastrain

kerastrain.load_tensorflow()
import keras  # noqa: E402


def main(epochs: int = 3) -> float:
    """Returns the validation accuracy."""
    train = kerastrain.dataset("sample", "train", batch_size=64, crop="pad", crop_padding=1)
    validation = kerastrain.dataset("sample", "validation", batch_size=256)
    model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    history = model.fit(train, validation_data=validation, epochs=epochs, shuffle=False, verbose=2)
    return history.history["val_accuracy"][-1]


if __name__ == "__main__":
    main()
