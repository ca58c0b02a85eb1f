"""`kerastrain predict`."""

import os
from typing import Any

from kerastrain.cli.output import say
from kerastrain.errors import InputError
from kerastrain.reports.expected import drift
from kerastrain.tasks.results import Prediction
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    predictions = api.predict(**values)
    width = min(60, max((len(row.filename) for row in predictions.rows), default=0))
    for row in predictions.rows:
        say(f"{row.filename:<{width}}  {_answer(row)}".replace("\n", "\\n"))
    if predictions.num_errors == predictions.num_files:
        where = predictions.output or "The list above"
        raise InputError(f"--input: no file could be read as an image. {where} gives the reasons.")
    if predictions.output is not None:
        counts = {"with an error": predictions.num_errors, "not accepted": predictions.num_not_accepted}
        notes = "".join(f", {count:,} of them {note}" for note, count in counts.items() if count)
        say(f"Wrote {predictions.num_files:,} row(s) to {predictions.output}{notes}")
    if predictions.drift:
        say(f"Warning: {drift(predictions.drift)}")
    if predictions.heat_maps:
        folders = [place.parent for place in predictions.heat_maps.values()]
        say(f"Wrote {len(predictions.heat_maps):,} heat map(s) in {os.path.commonpath(folders)}")


def _answer(row: Prediction) -> str:
    if row.error is not None:
        return f"error: {row.error}"
    notes = [] if row.familiarity is None else [f"familiarity {row.familiarity:.2f}"]
    notes += ["not accepted"] * (row.accepted is False)
    return f"{row.text}  ({', '.join(notes)})" if notes else row.text
