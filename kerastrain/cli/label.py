"""`kerastrain label`."""

from typing import Any

from kerastrain.cli.output import say
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    offered = api.label(**values)
    for note in offered.notes:
        say(note)
    say(f"\nLabel the next {len(offered.rows):,}: {offered.page}")
    say(f"Put the file that the page saves in {offered.page.parent}. Then repeat this command for more, or:")
    say(f"  {offered.next_command}")
