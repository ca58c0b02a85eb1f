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


def allowing_any_loss():
    """The stand-in's loss is whatever its memory held, and may be NaN."""
    hook = "kerastrain.training.callbacks.stopping.Divergence.on_train_batch_end"
    return mock.patch(hook, lambda self, batch, logs: None) if IN_USE else contextlib.nullcontext()


if __name__ == "__main__":
    kerastrain.load_tensorflow()
    with allowing_any_loss():
        status = main(sys.argv[1:])
    print(json.dumps(counters()))
    sys.exit(status)
