"""Opens a table: how its lines divide into cells, where its rows begin, and which column names the images."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import split_in
from kerastrain.records.source import Undecided
from kerastrain.sources.columns import LABEL_NAMES, PATH_NAMES, is_named
from kerastrain.sources.finder import ImageFinder, SeveralMatches
from kerastrain.sources.nested import Row
from kerastrain.sources.table import SAMPLE_ROWS, Table, cell
from kerastrain.sources.table_files import LISTS, NoImagesNamed, Rows

_NUMBER = re.compile(r"-?[\d.]+")


def open_table(name: str, readings: Iterable[Rows], finder: ImageFinder, config: SourceConfig) -> Table:
    """Keeps the reading whose cells name most images, and finds its header and its column of paths."""
    scored = [(_scores(sample, finder), reading) for reading in readings if (sample := _sample(reading))]
    scores, reading = max(scored, key=lambda entry: max(entry[0], default=(0, 0)), default=([], None))
    if reading is None or max(scores, default=(0, 0)) == (0, 0):
        fix = "Check --image_dir" if config.image_dir else "If they lie elsewhere, give --image_dir"
        raise NoImagesNamed(f"no row names an image that we can find. {fix}.")
    best = [column for column, score in enumerate(scores) if score == max(scores)]
    rows = list(reading())
    if best[0] == 0 and name.lower().endswith(LISTS) and not config.as_released:
        rows = _under_titles(rows, finder)
    header, rows = _take_header(rows, best[0], finder, config)
    rows = [row for row in rows if row.cells != header and not _is_comment(row, best[0], finder)]
    table = Table(name, header, rows, finder)
    sides = [column for column in range(len(scores)) if scores[column][0] and split_in(table.title(column))]
    if len(sides) > 1 and not (config.path_column or config.as_released):  # a column for each split
        rows = [Row(row.line, [cell(row, c), header[c]]) for c in sides for row in rows if cell(row, c)]
        return Table(name, ["path", "split"], rows, finder)
    if (given := table.column(config.path_column)) is not None:
        return replace(table, path=given)
    # Columns tie when they name the same files, or when row numbers happen to be ids too.
    best = [column for column in best if is_named(table.title(column), PATH_NAMES)] or best
    if (
        len(best) > 1
        and len({tuple(str(finder.find(cell(row, c))) for row in rows[:SAMPLE_ROWS]) for c in best}) > 1
    ):
        raise Undecided(
            f"{name}: columns {table.listed(best)} all name images. Choose with --path_column.",
            *((f"images such as {cell(rows[0], c)}", {"path_column": table.flag_value(c)}) for c in best[:3]),
        )
    return replace(table, path=best[0])


def regrouped(table: Table) -> Table:
    """Divides a list with spaces between its cells again: `1 2 3` is three cells and `Boeing 707` is one."""
    if table.path or not table.name.lower().endswith(LISTS):
        return table
    if table.header:
        unlike = all(len(row.cells) != len(table.header) for row in table.rows)
        is_remark = table.header[0].startswith("#") and (unlike or table.rows[0].line > 2)
        return regrouped(replace(table, header=[])) if is_remark else table
    rests = [" ".join(row.cells[1:]).split() for row in table.rows]
    numbers = all(_NUMBER.fullmatch(word) for rest in rests for word in rest)
    if numbers and len(set(map(len, rests))) == 1:
        cells = rests
    elif not numbers and len({len(row.cells) for row in table.rows} - {1}) > 1:
        cells = [[" ".join(rest)] for rest in rests]
    else:
        return table
    return replace(
        table, rows=[Row(r.line, [r.cells[0], *c]) for r, c in zip(table.rows, cells, strict=True)]
    )


def _under_titles(rows: list[Row], finder: ImageFinder) -> list[Row]:
    """Divides lines of numbers as the titles above them do. Like R, CelebA gives the paths no title."""
    first = next((index for index, row in enumerate(rows) if _names_image(cell(row, 0), finder)), 0)
    titles = " ".join(rows[first - 1].cells).split() if first else []
    numbers = " ".join(rows[first].cells[1:]).split()
    fits = len(numbers) > 1 and len(titles) - len(numbers) in (0, 1) and not titles[0].startswith("#")
    if not fits or not all(map(_NUMBER.fullmatch, numbers)) or any(map(_NUMBER.fullmatch, titles)):
        return rows
    header = Row(0, ["path", *titles][-1 - len(numbers) :])
    return [
        header,
        *(Row(row.line, [row.cells[0], *" ".join(row.cells[1:]).split()]) for row in rows[first:]),
    ]


def _scores(rows: Sequence[Row], finder: ImageFinder) -> list[tuple[int, int]]:
    """For each column: the distinct files that it names, and the cells that at least look like images."""
    scores = []
    for column in range(min(max((len(row.cells) for row in rows), default=0), 100)):
        cells = {cell(row, column) for row in rows if row.line} - {""}
        found = sum(isinstance(match, Path | SeveralMatches) for match in map(finder.find, cells))
        scores.append((found, sum(map(has_image_suffix, cells))))
    return scores


def _sample(reading: Rows) -> list[Row]:
    rows: list[Row] = []
    try:
        for row in itertools.islice(reading(), SAMPLE_ROWS):
            rows.append(row)
    except InputError:  # Reported later if this reading is the right one.
        pass
    return rows


def _names_image(text: str, finder: ImageFinder) -> bool:
    return bool(text) and (has_image_suffix(text) or isinstance(finder.find(text), Path | SeveralMatches))


def _is_comment(row: Row, path: int, finder: ImageFinder) -> bool:
    return cell(row, 0).startswith("#") and not _names_image(cell(row, path), finder)


def _take_header(
    rows: list[Row], path: int, finder: ImageFinder, config: SourceConfig
) -> tuple[list[str], list[Row]]:
    """Drops title rows. The header is above the first image found, but rows of missing images may be too."""
    if rows[0].line == 0:
        return rows[0].cells, rows[1:]
    first = next((index for index, row in enumerate(rows) if _names_image(cell(row, path), finder)), 0)
    given = {
        name.casefold() for name in (config.path_column, config.label_column) if name and not name.isdigit()
    }
    values = {text for row in rows[first : first + 10_000] for text in row.cells} - {""}
    start = first
    for index in reversed(range(first)):
        cells = rows[index].cells
        named = any(text.casefold() in given or is_named(text, LABEL_NAMES) for text in cells)
        if named or is_named(cell(rows[index], path), PATH_NAMES):
            if start == index + 1 or named or sum(map(bool, cells)) > 1:
                return cells, rows[start:]
        elif start == index + 1 and len(cells) > 1 and cell(rows[index], path):
            if not values.intersection(cells) and not any(map(str.isdigit, cell(rows[index], path))):
                return cells, rows[start:]
            start = index
    return [], rows[start:]
