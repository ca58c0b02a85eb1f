"""Callbacks that the tests load into real training processes, and a way to start those."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import keras
import numpy as np

from kerastrain.main import main
from kerastrain.runs.folder import RunFolder

ROOT = Path(__file__).parents[2]
_KILLER = "--callbacks=tests.workflows.meddling:Killer"
TIMES = ("seconds", "step_ms", "images_per_second")


class Killer(keras.callbacks.Callback):
    """From the step in $KILL on, signals its own process: after a delay, or when a save is under way."""

    every_steps = None

    def __init__(self):
        super().__init__()
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def on_train_begin(self, logs=None):
        self.order = json.loads(os.environ.get("KILL", "null"))

    def on_train_batch_end(self, batch, logs=None):
        if self.order and self.model.context.step >= self.order["step"]:
            threading.Thread(target=self.strike, kwargs=self.order, daemon=True).start()
            if self.order.get("hang"):
                time.sleep(600)
            self.order = None

    def strike(self, step, name, delay=0.0, saving_in=None, hang=False):
        time.sleep(delay)
        while saving_in and not any(file.startswith(".partial") for file in os.listdir(saving_in)):  # noqa: PTH208
            pass
        if not hang:
            os.kill(os.getpid(), getattr(signal, name))


def start(arguments, kill=None, inside=(), **variables):
    environment = os.environ | {"KILL": json.dumps(kill), **variables}
    command = [*inside, sys.executable, "-m", "kerastrain.main", _KILLER]
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    return process.returncode, output


def run_forked(arguments, log, kill=None, prepare=None):
    """Like `finish(start(...))`, but the process is forked from one that has already imported TensorFlow."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["kerastrain.workflows.train.run"])
    process = context.Process(target=_run_main, args=(arguments, log, kill, dict(os.environ), prepare))
    process.start()
    process.join(400)
    process.kill()
    return process.exitcode, log.read_text()


def _run_main(arguments, log, kill, environment, prepare):
    os.environ.update(environment, KILL=json.dumps(kill))
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if prepare:
        prepare()
    sys.exit(main([_KILLER, *arguments]))


def last_arrays(run_dir):
    return RunFolder(run_dir).checkpoints.newest()[1].arrays


def rows(run_dir):
    lines = RunFolder(run_dir).metrics.read_text().splitlines()
    return [{name: value for name, value in json.loads(line).items() if name not in TIMES} for line in lines]


def assert_identical(first, second):
    ours, theirs = last_arrays(first), last_arrays(second)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
    assert rows(first) == rows(second)
    best = [RunFolder(run).checkpoints.best.read_bytes() for run in (first, second)]
    assert best[0] == best[1]
