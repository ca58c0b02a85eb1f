"""`--callbacks=package.module:Class`."""

import inspect
import pkgutil
import sys
from pathlib import Path

import keras

from kerastrain.errors import InputError


def load_callback(name: str) -> keras.callbacks.Callback:
    """Looks in the current folder too, which an installed command does not have on its path."""
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        make = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"--callbacks: cannot load {name}: {error}. Write package.module:Class, for a module that is "
            "installed or in the current folder."
        ) from error
    finally:
        sys.path.remove(here)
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
