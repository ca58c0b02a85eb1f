"""Goes through the files beside the images, and opens those that name them as tables.

A file that names the images is used, is shown to hold no label or split, or stops the conversion.
"""

import collections
import contextlib
import enum
import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import IMAGE_SUFFIXES, has_image_suffix, head_of
from kerastrain.records.names import canonical, in_natural_order, split_in
from kerastrain.sources import archive, table_files, words
from kerastrain.sources.finder import Finder, Names, SeveralMatches
from kerastrain.sources.masks import find_masks
from kerastrain.sources.table import Table, read_tables
from kerastrain.sources.tree import Question, Tree, chosen, only_tables
from kerastrain.text import some

_MOST_TABLES = 1000  # of one kind in one folder
_NO_TABLE = re.compile(
    r"tfrec|\.(md|rst|html?|pdf|docx?|py|ipynb|sh|m|log|ini|cache|flags|md5|sha\d*|npz|rec|tgz|tar(\.\w+)?)$"
)
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES, key=len, reverse=True)))
# A file name, or an id with letters and digits. A bare word or number may be anything.
_MENTIONS = (rf"[\w.()+-]{{1,200}}?(?:{_SUFFIX})", r"(?a)[a-z][a-z_-]{0,60}[0-9][\w-]{0,100}")
Images = list[str | InputError]


class Unused(enum.Enum):
    """Why a file was ignored."""

    NOT_CHOSEN = "not in --tables"
    NO_IMAGES = "naming no image"
    UNREADABLE = "unreadable, and naming no image"
    OTHER_KIND = "not images"
    FOR_EACH = "one for each image, as boxes and captions are"
    MADE_UP = "made-up labels"
    SILENT = "no label or split"
    MASKS = "masks of the images"


@dataclass
class Listings:
    """The tables that name the images, and the other files."""

    tables: list[Table] = field(default_factory=list)
    unrelated: list[Table] = field(default_factory=list)  # those that name no image here
    unused: dict[Unused, list[str]] = field(default_factory=lambda: collections.defaultdict(list))
    hidden: set[str | InputError] = field(default_factory=set)  # the images of a sample submission
    warnings: list[str] = field(default_factory=list)


class ImageFiles:
    """A tree of loose images. It keeps the tables that it has read, since a question tries many readings."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._tables: dict[tuple[object, ...], tuple[list[Table], list[str]]] = {}
        self._names: dict[Path | None, Names] = {}

    @cached_property
    def masks(self) -> dict[str, list[str]]:
        return find_masks(self.tree.images)

    @cached_property
    def photos(self) -> list[str]:
        return [name for name in self.tree.images if name not in self.masks]

    def _finder(self, file: str, config: SourceConfig) -> Finder:
        tree, folder, photos = self.tree, config.image_dir and config.image_dir.resolve(), self.photos
        if tree.single or folder:
            names = self._names.setdefault(folder, Names.under(folder or tree.root))
            return Finder.beside(tree.root / file, folder, Path.cwd(), names)
        names = self._names.setdefault(None, Names(lambda: photos))
        return Finder([(tree.root / file).parent, tree.root], tree.root, names, confined=tree.unpacked)

    def listings(self, config: SourceConfig) -> Listings:
        found, causes = Listings(), dict[str, str]()
        for name in self.tree.names if self.tree.single else self._files_to_open(found, config):
            if cause := self._open(name, found, config):
                causes[name] = cause
        if self.tree.single and not found.tables:
            if not found.unrelated:
                raise InputError(f"{self.tree.shown} has no sheet to read. Check the file, and --tables.")
            raise self.no_images_named(found.unrelated[0], config)
        for index in list(found.tables):
            self._join_by_id(index, found, config)
        used = {table.name.partition("#")[0] for table in found.tables}
        found.tables = _joined_by_tag(found.tables)
        found.unused[Unused.NO_IMAGES] = [table.name for table in found.unrelated]
        for name, cause in causes.items():
            damaged = name in found.unused[Unused.UNREADABLE]
            if name not in used and self._may_hold_labels(name, damaged, config):
                raise Question(
                    f"{name} may hold labels or splits of the images, but {cause}. An unpacked CSV file of "
                    "paths and labels always works.",
                    only_tables(table.name for table in found.tables),
                )
        for table in () if config.image_dir else found.tables:
            self._require_one_file_for_each_row(table, found)
        return found

    def _files_to_open(self, found: Listings, config: SourceConfig) -> list[str]:
        files = {pattern: (pattern, pattern.partition("#")[0]) for pattern in config.tables}
        for pattern in files.keys() - {"none"}:
            if not any(chosen(name, files[pattern]) for name in self.tree.others):
                raise InputError(
                    f"--tables={pattern} matches no file in {self.tree.shown}. Give its path from there."
                )
        kinds, names, images = collections.defaultdict(list), [], self._finder("", config).names
        for name in self.tree.others:
            if not chosen(name, sum(files.values(), ())):
                found.unused[Unused.NOT_CHOSEN].append(name)
            elif words.PROSE.fullmatch(posixpath.basename(name)):
                found.unused[Unused.SILENT].append(name)
            elif (path := self.tree.root / name).is_symlink() and not path.exists():
                raise InputError(
                    f"{path} is a link to {path.readlink()}, which does not exist. Mend or remove it."
                )
            else:
                kinds[posixpath.dirname(name), posixpath.splitext(name)[1].lower()].append(name)
        for alike in kinds.values():
            stems = [Path(name).stem for name in alike[:50]]
            like_images = [x for x in stems if images.matches(x) and (len(alike) > 3 or not split_in(x))]
            if 2 * len(like_images) > len(stems):
                found.unused[Unused.FOR_EACH] += alike
            elif len(alike) > _MOST_TABLES:
                found.unused[Unused.OTHER_KIND] += alike
            else:
                names += alike
        return in_natural_order(names)

    def _open(self, name: str, found: Listings, config: SourceConfig) -> str:
        """Adds a file's tables to `found`. Returns why there may be none of use."""
        path, key = self.tree.root / name, (name, config.image_dir, config.path_column)
        # Lists such as `splits/train` and `list.test` have no suffix that tells a format.
        untyped = path.suffix.lower() in ("", ".manifest", ".data") or split_in(path.suffix)
        is_list = untyped and not re.search(rb"[\x00-\x08]|^\s*<", head_of(path, 512))
        if not (self.tree.single or is_list or name.lower().endswith(table_files.SUFFIXES)):
            found.unused[Unused.OTHER_KIND].append(name)
            return "we do not read its kind"
        try:
            if key not in self._tables:
                finder, warnings = self._finder(name, config), list[str]()
                tables = read_tables(path, name, finder.matches, config, warnings.append)
                self._tables[key] = [self._looked_up(table, finder) for table in tables], warnings
        except Question:
            raise
        except InputError as error:
            if self.tree.single:
                raise InputError(f"{self.tree.shown}: {error}") from error
            found.unused[Unused.UNREADABLE].append(name)
            return str(error).rstrip(".")
        tables, warnings = self._tables[key]
        if words.letters(path.stem) == words.SAMPLE_SUBMISSION and not (self.tree.single or config.tables):
            found.unused[Unused.MADE_UP].append(name)
            found.hidden.update(image for table in tables for image in table.images)
            return ""
        for table in tables:
            if chosen(table.name, config.tables):
                (found.tables if self._names_images(table) else found.unrelated).append(table)
        if any(table in found.tables for table in tables):
            found.warnings += warnings
        return "we find no column of them"

    def _looked_up(self, table: Table, finder: Finder) -> Table:
        """Finds each row's image. One inside the tree goes by its name there."""
        split, inside = words.table_split(table.name), os.path.join(self.tree.root, "")  # noqa: PTH118
        others = [cells for cells in table.columns[:12] if cells is not table.paths]
        paths = (finder.find(cell, split, (x[row] for x in others)) for row, cell in enumerate(table.paths))
        table.images = [
            p.removeprefix(inside).replace(os.sep, "/") if isinstance(p, str) else p for p in paths
        ]
        return table

    def _names_images(self, table: Table) -> bool:
        """Numbers in a log, and words in a class list or in prose, may happen to name some images."""
        cells, stem = set(table.paths), Path(table.name).stem
        rows = zip(table.paths, table.images, strict=True)
        found = {cell for cell, image in rows if isinstance(image, str | SeveralMatches)}
        if not found or self.tree.single or 2 * sum(map(has_image_suffix, cells)) > len(cells):
            return bool(found)
        if len(table.columns) == 1 and 2 * len(cells) <= len(table):  # labels, in the order of the images
            return False
        if table.is_titled(table.path or 0, words.PATH_TITLE) or any(map(split_in, words.words(table.name))):
            return True
        is_log = 2 * len(found) < len(self.photos) and all(re.fullmatch("0|[1-9][0-9]*", x) for x in found)
        return 2 * len(found) > len(cells) and (not is_log or words.is_named(stem, words.ANSWERS))

    def _may_hold_labels(self, name: str, damaged: bool, config: SourceConfig) -> bool:
        """Whether a file that gave no table names images in its first bytes, or is named as labels."""
        path = self.tree.root / name
        is_packed = path.suffix.lower() in (".gz", ".xz", ".bz2", ".zip")
        if _NO_TABLE.search(name.lower()) or (is_packed and path.with_suffix("").exists()):
            return False
        if path.suffix.lower() == ".zip":
            return path.stem.lower().endswith(table_files.TEXT_SUFFIXES)
        is_named = words.is_named(path.stem, words.ANSWERS) or words.table_split(name)
        is_opaque = path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
        if damaged and (is_named or is_opaque) and head_of(path).strip():
            return True
        text = archive.unpacked_head(path, 1 << 16).decode(errors="replace").replace("\0", "")
        mentions = {word for pattern in _MENTIONS for word in re.findall(pattern, text, re.IGNORECASE)}
        return sum(map(bool, map(self._finder(name, config).names.matches, mentions))) > 1

    def _require_one_file_for_each_row(self, table: Table, found: Listings) -> None:
        torn = [image.matches for image in table.images if isinstance(image, SeveralMatches)]
        if 2 * len(torn) > len(table):
            depth = len(Path(posixpath.commonpath(torn[0])).parts) + 1
            homes = dict.fromkeys("/".join(name.split("/")[:-1][:depth]) for name in torn[0][:4])
            raise Question(
                f"The rows of {table.name} each fit several images that differ: one could be {torn[0][0]} or "
                f"{torn[0][1]}. Give fuller paths, or --image_dir.",
                *({"image_dir": self.tree.root / home} for home in homes if not self.tree.unpacked),
                only_tables(other.name for other in found.tables if other is not table),
            )

    def _join_by_id(self, index: Table, found: Listings, config: SourceConfig) -> None:
        """Opens the tables that know the images by the ids in a column of `index`."""
        for column, keys in enumerate(index.columns) if found.unrelated else ():
            title, unique = index.title(column), len(index.values(column)) == len(index)
            is_key = words.is_id(title) or index.is_titled(column, words.GROUP_TITLE) if title else unique
            if not is_key or column == index.path or index.is_titled(column, words.LABEL_TITLE):
                continue
            ids: dict[str, Images] = collections.defaultdict(list)
            for key, image in zip(keys, index.images, strict=True):
                ids[key].append(image)
            for other in [x for x in found.unrelated if _has_keys(x, ids, "" if unique else title)]:
                with contextlib.suppress(InputError):
                    table = self._by_id(other, dict(ids), config)
                    if words.table_split(table.name) or 2 * len(table) >= len(index):
                        found.unrelated.remove(other)
                        found.tables.append(table)

    def _by_id(self, other: Table, ids: dict[str, Images], config: SourceConfig) -> Table:
        """Reads a table again, with a row for each image of each of its ids."""
        file = other.name.partition("#")[0]
        config = replace(config, path_column="1" if other.columns[0][0] in ids else None)
        tables = read_tables(self.tree.root / file, file, lambda x: [x] * (x in ids), config, lambda _: None)
        table = next(table for table in tables if table.name == other.name)
        pairs = [(row, image) for row, key in enumerate(table.paths) for image in ids.get(key, ())]
        columns = [[cells[row] for row, _ in pairs] for cells in table.columns]
        lines, images = [table.lines[row] for row, _ in pairs], [image for _, image in pairs]
        return Table(table.name, table.header, lines, columns, table.path, images=images, by_id=True)

    def no_images_named(self, table: Table, config: SourceConfig) -> Question:
        """Says why none of a table's rows names an image, as far as that can be told."""
        names = self._finder(table.name, config).names
        for cell in (cell for column in table.columns[:3] for cell in column[:3] if words.has_digit(cell)):
            if longer := names.starting_with(cell):
                return Question(
                    f"{table.name} names images such as {cell}, but the files are called {some(longer, 4)}. "
                    "Give each row one file's whole name, and merge channels that are in separate files."
                )
        example = "".join(f", such as {cell}" for cell in table.paths[:1])
        fix = "Check --image_dir" if config.image_dir else "If the images lie elsewhere, give --image_dir"
        nearby = sorted(self.tree.root.parent.glob("*/")) if self.tree.single else []
        return Question(
            f"{table.name} names no image that we can find{example}, and labels are never matched by their "
            f"order. {fix}.",
            *({"image_dir": path} for path in nearby if words.stores_files(path.name)),
        )


def _has_keys(table: Table, ids: dict[str, Images], title: str) -> bool:
    """Whether a column, with this title if one is given, has one row for each of some `ids`."""
    return any(
        2 * len(keys := table.values(column)) > len(cells)
        and len(keys - ids.keys()) <= 1 + len(keys) // 10 < len(keys)
        and title in ("", table.title(column), *cells[:5])
        for column, cells in enumerate(table.columns[:3])
    )


def _joined_by_tag(tables: list[Table]) -> list[Table]:
    """Makes one table of lists such as `cat_val.txt` and `train_val.txt`, which mark the same images."""
    kinds: dict[tuple[str, frozenset[str]], dict[str, Table]] = collections.defaultdict(dict)
    for table in tables:
        folder, name = posixpath.split(table.name)
        match = re.fullmatch(r"(.+)([_-][^_-]+)", name)
        tag, rest = match.groups() if match and split_in(match[2]) else posixpath.splitext(name)
        is_pairs = not table.header and len(table.columns) == 2 and table.path == 0
        if is_pairs and table.values(1) <= {"1", "0", "-1"}:
            kinds[posixpath.join(folder, "*" + rest), table.values(0)][canonical(tag)] = table
    for (name, _), lists in kinds.items():
        if len(lists) < 2:
            continue
        # In Pascal VOC, -1 is absent and 0 is too hard to tell.
        meanings = {"-1": "0", "0": ""} if any("-1" in table.values(1) for table in lists.values()) else {}
        first = next(iter(lists.values()))
        marks = (dict(zip(table.paths, table.columns[1], strict=True)) for table in lists.values())
        columns = [first.paths] + [[meanings.get(one[x], one[x]) for x in first.paths] for one in marks]
        joined = Table(name, ["path", *lists], first.lines, columns, 0, images=first.images, by_tag=True)
        tables = [*(table for table in tables if table not in lists.values()), joined]
    return tables
