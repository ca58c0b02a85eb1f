"""The image files that `predict`'s arguments stand for."""

import logging
from collections.abc import Iterable
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import image_files
from kerastrain.sources.finder import Finder, Names, SeveralMatches
from kerastrain.sources.table import read_tables
from kerastrain.sources.table_files import SUFFIXES
from kerastrain.sources.tree import Question

log = logging.getLogger(__name__)


def input_files(inputs: Iterable[Path], image_dir: Path | None = None) -> list[Path]:
    """The files, in the order given. A listed file need not exist: its row of answers will say so."""
    files: list[Path] = []
    for path in inputs:
        if path.is_dir():
            found = image_files(path)
        else:
            found = _listed(path, image_dir) if path.suffix.lower() in SUFFIXES else [path]
        if not found:
            raise InputError(f"--input: {path} holds no images. Name image files, folders or lists of files.")
        files.extend(found)
    return files


def _listed(path: Path, image_dir: Path | None) -> list[Path]:
    folder = image_dir or path.parent
    finder = Finder.beside(path, image_dir, Path(), Names.under(folder))
    try:
        tables = read_tables(path, path.name, finder.matches, SourceConfig(), log.warning)
    except Question as error:
        raise InputError(f"--input: several columns of {path} name images. Keep one of them.") from error
    except InputError as error:
        raise InputError(f"--input: {path}: {error}") from error
    cells = [cell for table in tables if table.path is not None for cell in table.columns[table.path] if cell]
    found = list(map(finder.find, cells))
    if not any(isinstance(file, str) for file in found):
        raise InputError(
            f"--input: no column of {path} names a file that exists. Check the paths, or give --image_dir."
        )
    for cell, file in zip(cells, found, strict=True):
        if isinstance(file, SeveralMatches):
            raise InputError(f"--input: {cell} in {path} {file}.")
    return [
        type(path)(file) if isinstance(file, str) else folder / cell
        for cell, file in zip(cells, found, strict=True)
    ]
