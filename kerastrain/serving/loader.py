"""Sends requests to a SavedModel: through TensorFlow's C++ loader, or failing that in Python."""

import logging
import marshal
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from kerastrain.serving import saved_graph

log = logging.getLogger(__name__)

TIME_LIMIT_SECONDS = 300.0
_SCRIPT = Path(__file__).with_name("loader_process.py")
_LIBRARY_NAME = "lib{}.2.dylib" if sys.platform == "darwin" else "lib{}.so.2"


class LoaderUnavailable(Exception):
    """This installation has no C++ loader that can be opened."""


class LoadFailure(Exception):
    """The model did not load, or brought the loader down."""


@dataclass(frozen=True)
class Query:
    """One request to a signature."""

    signature: str
    inputs: dict[str, np.ndarray]  # strings are arrays of `bytes` objects


@dataclass(frozen=True)
class Reply:
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0.0


def run_in_cpp(
    folder: Path, requests: Sequence[Query], *, onednn: bool = False, seconds: float = TIME_LIMIT_SECONDS
) -> list[Reply]:
    """Runs on the CPU in a fresh process. oneDNN is off by default: a server may lack its extra kernels."""
    job = {
        "libraries": _libraries(),
        "requests": _encode(folder, requests),
        "seconds": seconds,
        "config": _session_config(),
    }
    environment = {"CUDA_VISIBLE_DEVICES": "-1", "TF_ENABLE_ONEDNN_OPTS": str(int(onednn))}
    try:
        process = subprocess.run(
            [sys.executable, "-I", "-S", str(_SCRIPT)],
            input=marshal.dumps(job),
            capture_output=True,
            cwd=folder,
            env=os.environ | environment,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise LoadFailure(f"it gave no answer within {seconds:g} s") from None
    except OSError as error:
        raise LoaderUnavailable(f"cannot start {sys.executable}: {error.strerror}") from error
    noise = process.stderr.decode(errors="replace").strip()
    log.debug("%s", noise)
    if process.returncode:
        last_line = noise.rpartition("\n")[2]
        raise LoadFailure(f"the loader ended with status {process.returncode}. {last_line}".strip())
    result = marshal.loads(process.stdout)
    if "unavailable" in result:
        raise LoaderUnavailable(result["unavailable"])
    if "error" in result:
        raise LoadFailure(result["error"])
    return [
        Reply(error=reply["error"])
        if "error" in reply
        else Reply(
            {key: _to_array(*value) for key, value in reply["outputs"].items()}, None, reply["seconds"]
        )
        for reply in result["replies"]
    ]


def run_in_python(folder: Path, requests: Sequence[Query]) -> list[Reply]:
    """Runs in this process. Python runs some models that the server cannot, so the graph is read first."""
    if parts := saved_graph.unservable_parts(folder):
        raise LoadFailure(f"it needs {' and '.join(parts)}, which the server lacks")
    replies = []
    with tf.device("/CPU:0"):
        try:
            model = tf.saved_model.load(str(folder))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise LoadFailure(str(error)) from error
        for request in requests:
            inputs = {key: tf.constant(value) for key, value in request.inputs.items()}
            try:
                outputs = model.signatures[request.signature](**inputs)
                replies.append(Reply({key: value.numpy() for key, value in outputs.items()}))
            except tf.errors.OpError as error:
                replies.append(Reply(error=error.message))
    return replies


def _session_config() -> bytes:
    """Returns the server's settings, less two graph passes for GPUs that take a fifth of the time."""
    config = tf.compat.v1.ConfigProto()
    passes = config.graph_options.rewrite_options
    passes.layout_optimizer, passes.memory_optimization = passes.OFF, passes.NO_MEM_OPT
    return config.SerializeToString()


def _libraries() -> list[str]:
    folder = Path(tf.sysconfig.get_lib())
    return [str(folder / _LIBRARY_NAME.format(name)) for name in ("tensorflow_framework", "tensorflow_cc")]


def _encode(folder: Path, requests: Sequence[Query]) -> list[tuple[Any, Any]]:
    """Turns signature keys into tensor names, as the server does."""
    try:
        signatures = saved_graph.read_signatures(folder)
    except (OSError, DecodeError, IndexError) as error:
        raise LoadFailure(f"its graph cannot be read ({error})") from error
    encoded = []
    for request in requests:
        signature = signatures.get(request.signature)
        if signature is None or {*signature.inputs} != {*request.inputs}:
            raise LoadFailure(f"it has no signature {request.signature}({', '.join(request.inputs)})")
        feeds = {signature.inputs[key].name: _from_array(value) for key, value in request.inputs.items()}
        encoded.append((feeds, {key: info.name for key, info in signature.outputs.items()}))
    return encoded


def _from_array(array: np.ndarray) -> tuple[Any, ...]:
    items = list(array.flat) if array.dtype == object else [array.tobytes()]
    return tf.as_dtype(array.dtype).as_datatype_enum, array.shape, items


def _to_array(code: int, shape: list[int], items: list[bytes]) -> np.ndarray:
    dtype = tf.as_dtype(code)
    flat = np.array(items, object) if dtype == tf.string else np.frombuffer(items[0], dtype.as_numpy_dtype)
    return flat.reshape(shape)
