"""Runs each contender in turn for several rounds, and prints medians, spread and ratios."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measures import MEASURES, OURS, TORCH_PYTHON, Measure, Round
from benchmarks.workloads import Workloads


def summarise(measure: Measure, rounds: list[Round]) -> dict[str, dict[str, Any]]:
    """A ratio is the other's cost over ours, taken within each round."""
    summary = {}
    for name, first in rounds[0].items():
        values = [figures[name][measure.figure] for figures in rounds]
        ratios = [
            value / figures[OURS][measure.figure] for value, figures in zip(values, rounds, strict=True)
        ]
        ratio = statistics.median(ratios)
        summary[name] = {
            "medians": {key: statistics.median(figures[name][key] for figures in rounds) for key in first},
            "range": [min(values), max(values)],
            "ratio": 1 / ratio if measure.figure.endswith("per_second") else ratio,
            "target": measure.targets.get(name),
        }
    return summary


def show(measure: Measure, summary: dict[str, dict[str, Any]]) -> None:
    print(f"\n{measure.title} ({measure.figure})")
    for name, row in summary.items():
        others = dict(row["medians"])
        value = f"{others.pop(measure.figure):,.5g} ({row['range'][0]:,.5g} to {row['range'][1]:,.5g})"
        ratio = (
            ""
            if name == OURS
            else f"{row['ratio']:.2f}x" + (f", target {row['target']}" if row["target"] else "")
        )
        rest = ", ".join(f"{key} {figure:,.4g}" for key, figure in others.items())
        print(f"  {name:<22}{value:<30}{ratio:<28}{rest}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("KERASTRAIN_TEST_DATA"),
        help="a folder with mnist/, cifar10/ and flowers/; by default, downloads and generated photos",
    )
    flags = parser.parse_args()
    if not TORCH_PYTHON:
        print("PyTorch is left out; `make bench-peers` installs it.", file=sys.stderr)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        workloads = Workloads(flags.data and flags.data.resolve(), Path(scratch))
        for name in flags.only:
            measure = MEASURES[name]
            results[name] = summarise(measure, [measure.run(workloads) for _ in range(flags.rounds)])
            if not flags.json:
                show(measure, results[name])
    if flags.json:
        print(json.dumps(results, indent=2))
