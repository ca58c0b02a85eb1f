"""Runs each contender in turn for several rounds, and prints medians, spread and ratios."""

import argparse
import json
import operator
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, TextIO

from benchmarks.measures import MEASURES, OURS, TORCH_PYTHON, TRANSFER, Measure, Round
from benchmarks.workloads import Workloads


def summarise(measure: Measure, rounds: list[Round]) -> dict[str, dict[str, Any]]:
    """A ratio is the other's cost over ours, taken within each round."""
    summary = {}
    for name, first in rounds[0].items():
        values = [figures[name][measure.figure] for figures in rounds]
        ours = [figures[OURS][measure.figure] for figures in rounds]
        pairs = (ours, values) if measure.figure.endswith("per_second") else (values, ours)
        ratios = list(map(operator.truediv, *pairs))
        summary[name] = {
            "medians": {key: statistics.median(figures[name][key] for figures in rounds) for key in first},
            "range": [min(values), max(values)],
            "ratio": statistics.median(ratios),
            "ratio_range": [min(ratios), max(ratios)],
            "target": measure.targets.get(name),
        }
    return summary


def show(measure: Measure, summary: dict[str, dict[str, Any]], file: TextIO) -> None:
    print(f"\n{measure.title} ({measure.figure})", file=file)
    for name, row in summary.items():
        others = dict(row["medians"])
        value = "{} ({} to {})".format(*map(_number, [others.pop(measure.figure), *row["range"]]))
        ratio = "" if name == OURS else "{:.2f}x ({:.2f} to {:.2f})".format(row["ratio"], *row["ratio_range"])
        ratio += f", target {row['target']}" if row["target"] else ""
        rest = ", ".join(f"{key} {_number(figure)}" for key, figure in others.items())
        print(f"  {name:<22}{value:<29} {ratio:<43} {rest}", file=file, flush=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES | TRANSFER, default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--json", action="store_true", help="print the figures as JSON; the tables go to stderr"
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("KERASTRAIN_TEST_DATA"),
        help="a folder with mnist/, cifar10/ and flowers/; by default, downloads and generated photos",
    )
    flags = parser.parse_args()
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1.")
    transfer = [f"transfer/{name}" for name in flags.only if name in TRANSFER.keys() - {"flowers"}]
    if transfer and not flags.data:
        parser.error(f"--only needs --data, with the folder {transfer[0]}.")
    needed = ("mnist", "cifar10", "flowers", *transfer)
    missing = [name for name in needed if flags.data and not (flags.data / name).is_dir()]
    if missing:
        parser.error(f"--data: {flags.data} has no folder {missing[0]}. Add it, or leave --data out.")
    if not TORCH_PYTHON:
        print("PyTorch is left out; `make bench-peers` installs it.", file=sys.stderr)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        workloads = Workloads(flags.data and flags.data.resolve(), Path(scratch))
        for name in flags.only:
            measure = (MEASURES | TRANSFER)[name]
            results[name] = summarise(measure, [measure.run(workloads) for _ in range(flags.rounds)])
            show(measure, results[name], sys.stderr if flags.json else sys.stdout)
    if flags.json:
        print(json.dumps(results, indent=2))
