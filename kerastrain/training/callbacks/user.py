"""Loads a callback that the user names with `--callbacks=package.module:Class`."""

import inspect

import keras

from kerastrain.errors import InputError
from kerastrain.runtime import import_named


def load_callback(name: str) -> keras.callbacks.Callback:
    make = import_named("callbacks", name)
    try:
        inspect.signature(make).bind()
    except TypeError as error:
        raise InputError(
            f"--callbacks: cannot call {name} without arguments ({error}). Name a class, or a function that "
            "returns the callback."
        ) from error
    callback = make()
    if not isinstance(callback, keras.callbacks.Callback):
        raise InputError(f"--callbacks: {name} is not a keras.callbacks.Callback. Subclass that.")
    return callback
