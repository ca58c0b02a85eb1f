"""`kerastrain train`."""

import shlex
from typing import Any

from kerastrain.cli import evaluate, export
from kerastrain.cli.output import say
from kerastrain.evaluation.results import REPORT_NAME
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    result = api.train(**values)
    folder = result.run_dir
    if result.scores:
        evaluate.show(result.scores, brief=True)
        say(f"\nReport: {folder / REPORT_NAME}")
    if result.export:
        export.show(result.export)
    elif result.export_path:
        say(f"Export: {result.export_path}")
    if result.scores:
        say(f"Try it: kerastrain predict {shlex.quote(f'--run_dir={folder}')} YOUR_IMAGES")
    if result.export and result.export.has_saved_model:
        say(f"To serve it: kerastrain export {shlex.quote(f'--run_dir={folder}')} --export_dir=models/NAME")
    if result.state == "paused":
        say(f"\nPaused at step {result.step:,} of {result.total_steps:,}. Repeat the command to go on.")
