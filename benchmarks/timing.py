"""Runs one contender in a fresh process. Standard library only, since PyTorch's environment imports it."""

import json
import os
import pkgutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

Figures = dict[str, float]

_LAUNCHED = "BENCHMARK_LAUNCHED"


def in_fresh_process(
    function: str, arguments: Mapping[str, Any], python: str = sys.executable, **variables: str
) -> Figures:
    """Calls `benchmarks.<module>:<function>` with the arguments, and returns its figures."""
    done = subprocess.run(
        [python, "-m", "benchmarks.timing", f"benchmarks.{function}", json.dumps(arguments, default=str)],
        cwd=Path(__file__).resolve().parents[1],
        env=os.environ | variables | {_LAUNCHED: str(time.time())},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{function} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def since_launch() -> float:
    return time.time() - float(os.environ[_LAUNCHED])


def processor_seconds() -> float:
    """With child processes. Unlike the clock, it grows little when other work shares the cores."""
    return sum(os.times()[:4])


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def throughput(batches: Iterable[Any], size: Callable[[Any], int], seconds: float) -> Figures:
    """Images a second from an endless source, after a warm-up that also empties its buffers."""
    stream = iter(batches)
    next(stream)
    figures = {"startup_seconds": since_launch()}
    for duration in (seconds / 4, seconds):
        started, images = time.perf_counter(), 0
        while time.perf_counter() - started < duration:
            images += size(next(stream))
    return figures | {"images_per_second": images / (time.perf_counter() - started)}


class Laps:
    """Times what follows the first `warm_up` calls of `lap`. Start-up leaves out the first lap."""

    def __init__(self, warm_up: int) -> None:
        self.warm_up, self.startup = warm_up, 0.0
        self.ends: list[float] = []

    def lap(self) -> None:
        self.startup = self.startup or since_launch()
        self.ends.append(time.perf_counter())

    def figures(self) -> Figures:
        timed = self.ends[self.warm_up - 1 :]
        seconds = (timed[-1] - timed[0]) / (len(timed) - 1)
        return {"seconds": seconds, "startup_seconds": self.startup - seconds}


if __name__ == "__main__":
    print(json.dumps(pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))), flush=True)
