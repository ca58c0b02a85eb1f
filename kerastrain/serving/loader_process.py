"""Runs a SavedModel in TensorFlow's C++ loader with XLA off, as the model server does.

`loader.py` starts this file as a script. It imports only the standard library: TensorFlow's Python half
would bring the very things that the server lacks. The job comes on stdin, and the reply goes to stdout.
"""

import ctypes
import faulthandler
import marshal
import os
import sys
import time
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

_STRING = 7  # TF_STRING
_STRING_SIZE = 24  # sizeof(TF_TString)
_DISABLE_XLA = "_ZN10tensorflow21DisableXlaCompilationEv"

_POINTER = c_void_p
_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "TF_NewStatus": (_POINTER, []),
    "TF_GetCode": (c_int, [_POINTER]),
    "TF_Message": (c_char_p, [_POINTER]),
    "TF_NewGraph": (_POINTER, []),
    "TF_NewSessionOptions": (_POINTER, []),
    "TF_SetConfig": (None, [_POINTER, c_char_p, c_size_t, _POINTER]),
    "TF_LoadSessionFromSavedModel": (_POINTER, [*[_POINTER] * 4, c_int, *[_POINTER] * 3]),
    "TF_GraphOperationByName": (_POINTER, [_POINTER, c_char_p]),
    "TF_SessionRun": (
        None,
        [*[_POINTER] * 4, c_int, _POINTER, _POINTER, c_int, _POINTER, c_int, _POINTER, _POINTER],
    ),
    "TF_AllocateTensor": (_POINTER, [c_int, _POINTER, c_int, c_size_t]),
    "TF_DeleteTensor": (None, [_POINTER]),
    "TF_TensorType": (c_int, [_POINTER]),
    "TF_NumDims": (c_int, [_POINTER]),
    "TF_Dim": (c_int64, [_POINTER, c_int]),
    "TF_TensorByteSize": (c_size_t, [_POINTER]),
    "TF_TensorElementCount": (c_int64, [_POINTER]),
    "TF_TensorData": (_POINTER, [_POINTER]),
    "TF_StringInit": (None, [_POINTER]),
    "TF_StringCopy": (None, [_POINTER, c_char_p, c_size_t]),
    "TF_StringGetDataPointer": (_POINTER, [_POINTER]),
    "TF_StringGetSize": (c_size_t, [_POINTER]),
}


class _Port(ctypes.Structure):  # TF_Output
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Refused(Exception):
    """TensorFlow returned an error status."""


def _open_library(paths: list[str]) -> ctypes.CDLL:
    library = [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in paths][-1]
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    getattr(library, _DISABLE_XLA)()
    return library


class _Session:
    """A tensor travels as its dtype, its shape and a list of bytes: each string, or else all its numbers."""

    def __init__(self, library: ctypes.CDLL, config: bytes) -> None:
        self.c = c = library
        self.status, self.graph = c.TF_NewStatus(), c.TF_NewGraph()
        tags, options = (c_char_p * 1)(b"serve"), c.TF_NewSessionOptions()
        c.TF_SetConfig(options, config, len(config), self.status)
        self.session = c.TF_LoadSessionFromSavedModel(
            options, None, b".", tags, 1, self.graph, None, self.status
        )
        self._raise_status()

    def run(self, feeds: dict[str, Any], fetches: dict[str, str]) -> dict[str, Any]:
        inputs = (c_void_p * len(feeds))(*(self._to_tensor(*value) for value in feeds.values()))
        outputs = (c_void_p * len(fetches))()
        fed = (self._ports(list(feeds)), inputs, len(feeds))
        fetched = (self._ports(list(fetches.values())), outputs, len(fetches))
        started = time.perf_counter()
        self.c.TF_SessionRun(self.session, None, *fed, *fetched, None, 0, None, self.status)
        seconds = time.perf_counter() - started
        self._raise_status()
        values = dict(zip(fetches, map(self._from_tensor, outputs), strict=True))
        for tensor in (*inputs, *outputs):
            self.c.TF_DeleteTensor(tensor)
        return {"outputs": values, "seconds": seconds}

    def _ports(self, names: list[str]) -> Any:
        ports = (_Port * len(names))()
        for port, name in zip(ports, names, strict=True):
            operation, index = name.rsplit(":", 1)
            port.operation = self.c.TF_GraphOperationByName(self.graph, operation.encode())
            port.index = int(index)
            if not port.operation:
                raise _Refused(f"the graph has no tensor {name}")
        return ports

    def _to_tensor(self, dtype: int, shape: list[int], items: list[bytes]) -> int:
        size = _STRING_SIZE * len(items) if dtype == _STRING else len(items[0])
        tensor = self.c.TF_AllocateTensor(dtype, (c_int64 * len(shape))(*shape), len(shape), size)
        data = self.c.TF_TensorData(tensor)
        if dtype == _STRING:
            for index, item in enumerate(items):
                self.c.TF_StringInit(data + index * _STRING_SIZE)
                self.c.TF_StringCopy(data + index * _STRING_SIZE, item, len(item))
        else:
            ctypes.memmove(data, items[0], size)
        return tensor

    def _from_tensor(self, tensor: int) -> tuple[int, list[int], list[bytes]]:
        c = self.c
        dtype, data = c.TF_TensorType(tensor), c.TF_TensorData(tensor)
        if dtype == _STRING:
            texts = [data + index * _STRING_SIZE for index in range(c.TF_TensorElementCount(tensor))]
            items = [ctypes.string_at(c.TF_StringGetDataPointer(t), c.TF_StringGetSize(t)) for t in texts]
        else:
            items = [ctypes.string_at(data, c.TF_TensorByteSize(tensor))]
        return dtype, [c.TF_Dim(tensor, axis) for axis in range(c.TF_NumDims(tensor))], items

    def _raise_status(self) -> None:
        if self.c.TF_GetCode(self.status):
            raise _Refused(self.c.TF_Message(self.status).decode(errors="replace"))


def _work(job: dict[str, Any]) -> dict[str, Any]:
    try:
        library = _open_library(job["libraries"])
    except (OSError, AttributeError) as error:
        return {"unavailable": str(error)}
    try:
        session = _Session(library, job["config"])
    except _Refused as error:
        return {"error": str(error)}
    replies = []
    for feeds, fetches in job["requests"]:
        try:
            replies.append(session.run(feeds, fetches))
        except _Refused as error:
            replies.append({"error": str(error)})
    return {"replies": replies}


def _main() -> None:
    job = marshal.loads(sys.stdin.buffer.read())
    # Ends a stalled check even when the process that waits for it has been killed.
    faulthandler.dump_traceback_later(job["seconds"] + 5, exit=True)
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # Whatever the libraries print stays out of the reply.
        marshal.dump(_work(job), reply)
    os._exit(0)  # The session's threads are still up, and need no orderly end.


if __name__ == "__main__":
    _main()
