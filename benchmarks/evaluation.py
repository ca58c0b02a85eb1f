"""How the cost of the metrics, result files and report grows with examples and with classes.

python benchmarks/evaluation.py [--examples=50000] [--classes=1000]
"""

import argparse
import dataclasses
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from kerastrain.evaluation import results
from kerastrain.reports import page
from kerastrain.tasks import Classes, task_for

BATCH = 100


def evaluate(num_examples: int, num_classes: int) -> None:
    """Everything after the network, which a fixed batch of answers stands in for."""
    random = np.random.default_rng(0)
    answers = np.log(random.dirichlet(np.ones(num_classes), BATCH)).astype(np.float32)
    task = task_for(Classes(tuple(f"class {label}" for label in range(num_classes))))
    outputs = {"log_probabilities": answers, "class_id": answers.argmax(1)}
    outcomes = task.decision.collect(
        (outputs, random.integers(num_classes, size=BATCH), [f"{start + i}.jpg" for i in range(BATCH)])
        for start in range(0, num_examples, BATCH)
    )
    scores = outcomes.scores("test")
    report = dataclasses.replace(task.report(outcomes, scores, {}), galleries=())
    with tempfile.TemporaryDirectory() as folder:
        evaluation = results.Evaluation(scores=scores, output=Path(folder))
        results.write_results(evaluation, outcomes, page.render("", report, {}, page.Training()))


def measure(num_examples: int, num_classes: int) -> tuple[float, int]:
    started = time.perf_counter()
    evaluate(num_examples, num_classes)
    seconds = time.perf_counter() - started
    tracemalloc.start()  # in a second pass, since tracing is slow
    evaluate(num_examples, num_classes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=50_000)
    parser.add_argument("--classes", type=int, default=1000)
    flags = parser.parse_args()
    evaluate(BATCH, 2)  # compiles the template
    sizes = [(flags.examples, flags.classes), (flags.examples // 10, flags.classes), (flags.examples, 10)]
    costs = [measure(*size) for size in sizes]
    for (examples, classes), (seconds, peak) in zip(sizes, costs, strict=True):
        print(
            f"{examples:>9,} examples, {classes:>6,} classes: "
            f"{seconds:5.2f} s ({seconds / costs[0][0]:.2f}x), "
            f"peak {peak / 1e6:5.1f} MB ({peak / costs[0][1]:.2f}x)"
        )


if __name__ == "__main__":
    main()
