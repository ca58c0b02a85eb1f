"""`kerastrain recipes`."""

from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.config.flagfile import RECIPES, recipes
from kerastrain.text import read_text


def run(values: dict[str, Any]) -> None:
    rows = [(name, read_text(path).partition("\n")[0].lstrip("# ")) for name, path in recipes().items()]
    table(("Recipe", "Does"), rows, text_columns=2)
    say(f"\nRun one with `kerastrain train --recipe=NAME --run_dir=DIR`. The files are in {RECIPES}.")
