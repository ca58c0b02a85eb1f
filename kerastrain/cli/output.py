"""Results on standard output. Nothing here reads markup, so users' text stays text."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kerastrain.errors import KerastrainError
from kerastrain.text import printable


def say(text: str = "") -> None:
    """Prints without wrapping, so that commands can be copied."""
    with _explaining_errors():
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
    with _explaining_errors():
        with console.capture() as drawn:  # Printing by itself, rich would exit on a closed pipe.
            console.print(grid)
        print(drawn.get(), end="", flush=True)


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise KerastrainError(
            f"Cannot write to standard output: {error.strerror}. The command's files are saved. "
            "Free some space, or send the output elsewhere."
        ) from error


def _cell(value: object) -> Text:
    return Text(printable(f"{value}").replace("\n", "\\n"))
