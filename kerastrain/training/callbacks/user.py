"""`--callbacks=package.module:Class`."""

import inspect
import pkgutil

import keras

from kerastrain.errors import InputError
from kerastrain.runtime import current_folder_importable


def load_callback(name: str) -> keras.callbacks.Callback:
    try:
        with current_folder_importable():
            make = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"--callbacks: cannot load {name}: {error}. Write package.module:Class, for a module that is "
            "installed or in the current folder."
        ) from error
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
