"""`kerastrain audit`."""

from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.workflows import api

_SUSPECTS_SHOWN = 10


def run(values: dict[str, Any]) -> None:
    audit = api.audit(**values)
    if suspects := [row for row in audit.rows if row.suspect][:_SUSPECTS_SHOWN]:
        cells = [[row.filename, row.label, row.suggested, f"{row.doubt:.3f}"] for row in suspects]
        table(["Image", "Label", "Suggested", "Doubt"], cells, text_columns=3)
        say()
    for note in audit.notes:
        say(note)
    say(f"\nEvery image: {audit.table}")
    say(f"Look and decide: {audit.page}")
    say(f"Then, with the file that the page saves:\n  {audit.next_command}")
