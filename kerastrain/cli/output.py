"""Results on standard output. Nothing here reads markup, so users' text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kerastrain.text import printable


def say(text: str = "") -> None:
    """Prints without wrapping, so that commands can be copied."""
    print(printable(text), flush=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1) -> None:
    """Prints a table whose first `text_columns` are aligned left and the rest right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        grid.add_column(_cell(header), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    console = Console()
    if not console.is_terminal:
        console.width = 160
    console.print(grid)


def _cell(value: object) -> Text:
    return Text(printable(str(value)).replace("\n", "\\n"))
