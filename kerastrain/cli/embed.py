"""`kerastrain embed`."""

from typing import Any

from kerastrain.cli.output import say
from kerastrain.errors import InputError
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    if values.get("output") is None:
        raise InputError("--output is required: name the .npz file to write.")
    result = api.embed(**values)
    count, width = result.embeddings.shape
    left_out = f"; {len(result.errors):,} file(s) could not be read" if result.errors else ""
    say(f"Wrote {count:,} embedding(s) of {width:,} values to {result.output}{left_out}")
