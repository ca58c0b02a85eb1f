"""`kerastrain train`."""

import shlex
from typing import Any

from kerastrain.cli import evaluate, export
from kerastrain.cli.output import say
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    result = api.train(**values)
    folder = result.run_dir
    if result.export:
        say()
        export.show(result.export)
    elif result.export_path:
        say(f"Export: {result.export_path}")
    if result.scores:
        say()
        evaluate.show(result.scores)
    elif result.headline or result.accuracy is not None:  # Release 0.1 stored only the accuracy.
        say(result.statement or result.headline or f"Accuracy {result.accuracy:.2%}")
    if result.headline or result.accuracy is not None:
        say(f"\nReport: {folder / 'report.html'}")
        say(f"Try it: kerastrain predict {shlex.quote(f'--run_dir={folder}')} YOUR_IMAGES")
    if result.state == "paused":
        say(f"\nPaused at step {result.step:,} of {result.total_steps:,}. Repeat the command to go on.")
