"""The base class of our callbacks."""

from typing import Any

import keras

from kerastrain.training.context import Context

Logs = dict[str, Any]


class Callback(keras.callbacks.Callback):
    """A Keras callback that lets the loop run several steps per call.

    Batch hooks run between calls, and a call always ends at a multiple of `every_steps`.
    """

    every_steps: int | None = None

    @property
    def context(self) -> Context:
        return self.model.context

    @property
    def due(self) -> bool:
        return self.every_steps is not None and self.context.step % self.every_steps == 0
