"""Tells whether a function or a custom Keras object has changed, without storing or running its code."""

import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Mapping
from typing import Any

_PLAIN = (bool, int, float, str, type(None))
_METHODS = ("__init__", "build", "call", "__call__", "update_state", "result")
# Keras numbers names anew in each process, and training sets the others.
_IGNORED = ("name", "dtype", "trainable", "layers", "input_layers", "output_layers", "build_input_shape")
_LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("purelib", "platlib", "stdlib"))
# Bytecode differs between Python's versions.
_PREFIX = f"{sys.implementation.cache_tag}:"


def code_digest(value: Any) -> str:
    """Follows the code and the plain values that it reads. Comments, layout and arrays do not count."""
    return _PREFIX + hashlib.sha256(repr(_described(value, ())).encode()).hexdigest()[:20]


def has_changed(value: Any, stored_digest: str) -> bool:
    return stored_digest.startswith(_PREFIX) and stored_digest != code_digest(value)


def _described(value: Any, within: tuple[int, ...]) -> Any:
    """Turns `value` into nested plain values. `within` has the ids of the values that led to it."""
    if isinstance(value, _PLAIN):
        return value
    if id(value) in within:
        return None
    described = functools.partial(_described, within=(*within, id(value)))
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if isinstance(value, Mapping):
        return [(key, described(value[key])) for key in sorted(value, key=str) if key not in _IGNORED]
    if isinstance(value, functools.partial):
        return described([value.func, value.args, value.keywords])
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, described(value.co_consts)
    if not callable(value):
        return None
    owner = inspect.unwrap(value)
    is_instance = not inspect.isroutine(owner) and not inspect.isclass(owner)
    owner, settings = (type(owner), _settings(owner)) if is_instance else (owner, None)
    if _is_installed(owner):
        return getattr(owner, "__qualname__", ""), described(settings)
    if inspect.isfunction(owner):
        read = inspect.getclosurevars(owner)
        # A list or a dict that a function reads is often one that it fills.
        values = {**read.globals, **read.nonlocals}
        values = {name: one for name, one in values.items() if isinstance(one, _PLAIN) or callable(one)}
        return described([owner.__code__, owner.__defaults__, owner.__kwdefaults__, values])
    return described([[getattr(owner, name, None) for name in _METHODS], settings])


def _is_installed(owner: Any) -> bool:
    """Whether a function or class is a library's, and so is known by its name."""
    module = getattr(owner, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(module), "__file__", None) or _LIBRARIES[0]
    return module != "__main__" and file.startswith(_LIBRARIES)


def _settings(value: Any) -> Any:
    """The arguments that an object was made with, and for a network those of its layers."""
    import keras

    if isinstance(value, keras.layers.Lambda):  # Its configuration holds line numbers.
        return [value.function, value.arguments]
    if isinstance(value, keras.Sequential | keras.Function):
        return value.layers
    if _is_installed(type(value)) and isinstance(value, keras.Layer):
        return value.get_config()
    attributes = getattr(value, "__dict__", {})
    constructor = getattr(inspect.unwrap(type(value).__init__), "__code__", None)
    return {name: one for name, one in attributes.items() if constructor and name in constructor.co_names}
