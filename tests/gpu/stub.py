"""What the tests know of the stand-in driver, which loads, places and compiles but computes nothing.

As a script, this is the `kerastrain` command followed by a line with the driver's counters.
"""

import contextlib
import ctypes
import json
import os
import sys
from unittest import mock

import kerastrain
from kerastrain.main import main

IN_USE = os.environ.get("STUB_GPU") == "1"
_COUNTERS = ("launches", "host_to_device_bytes", "all_reduces", "allocated_bytes")


def counters():
    """Returns the totals of this process so far; a real driver has none."""
    driver = ctypes.CDLL("libcuda.so.1") if IN_USE else None
    return {name: ctypes.c_int64.in_dll(driver, f"stub_{name}").value for name in _COUNTERS if driver}


@contextlib.contextmanager
def allowing_nan():
    """The stand-in's loss and updated weights are whatever its memory held, which may be NaN."""
    guards = ("stopping.Divergence.on_train_batch_end", "saving._require_finite_weights")
    with contextlib.ExitStack() as stack:
        for guard in guards if IN_USE else ():
            stack.enter_context(mock.patch(f"kerastrain.training.callbacks.{guard}", lambda *_, **__: None))
        yield


if __name__ == "__main__":
    kerastrain.load_tensorflow()
    with allowing_nan():
        status = main(sys.argv[1:])
    print(json.dumps(counters()))
    sys.exit(status)
