"""Goes through every file that lies beside the images, and finds what each says about them.

A file that names the images is used, shown to hold no label or split, or stops the conversion.
"""

import collections
import fnmatch
import glob
import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix, head_of
from kerastrain.records.names import canonical, in_natural_order, split_in, split_of_file, words
from kerastrain.records.source import Source, Tree, Undecided, some
from kerastrain.sources import archive, folders, keys, table_files, targets
from kerastrain.sources.columns import (
    PATH_NAMES,
    ask_for_label,
    counts_rows,
    group_advice,
    holds_boxes,
    is_named,
    likely_group,
    named_split,
    possible_labels,
    require_known_splits,
    take_coded_splits,
    take_given_columns,
    take_sure_labels,
)
from kerastrain.sources.companions import label_in
from kerastrain.sources.finder import ImageFinder, ImageIndex
from kerastrain.sources.folder_names import stores_files
from kerastrain.sources.header import open_table, regrouped
from kerastrain.sources.mentions import (
    FILE_NAME,
    is_packed_table,
    is_plain_list,
    mentions_images,
    named_as_something_else,
    sounds_like_class_list,
    sounds_like_labels,
)
from kerastrain.sources.nested import NOT_DONE, Row
from kerastrain.sources.table import Table, cell
from kerastrain.sources.table_files import NoImagesNamed, Rows

_MEASUREMENTS = re.compile("box|landmark|keypoint|caption|sizes|photographer")
ONE_FOR_EACH = "one for each image, as boxes and captions are"
_MOST_TABLES = 200  # of one kind in one folder; more are there for each image


def patterns(tables: Collection[Table]) -> tuple[str, ...]:
    """The value of --tables that picks these."""
    names = (
        t.name if posixpath.basename(t.name)[0] == "*" else glob.escape(t.name).replace(",", "?")
        for t in tables
    )
    return tuple(names) or ("none",)


def chosen(name: str, config: SourceConfig) -> bool:
    spellings = (name, posixpath.basename(name), name.partition("#")[0])
    return not config.tables or any(fnmatch.fnmatchcase(s, p) for s in spellings for p in config.tables)


class Annotations:
    """The tables that give labels, splits or groups, and the other files by why they were ignored."""

    def __init__(
        self, tree: Tree, images: list[str], layout: folders.Layout, config: SourceConfig, source: Source
    ) -> None:
        self._tree, self._images, self._layout = tree, images, layout
        self._config, self._source = config, source
        self._index = ImageIndex.for_tables(tree, images, config)
        self._classes = {name for name in layout.labels() if not stores_files(name, alone=True)}
        self.ignored: dict[str, list[str]] = collections.defaultdict(list)
        self.tables: list[Table] = []
        self._unrelated: dict[str, list[Rows]] = {}
        self._unreadable: list[str] = []
        for name in self._files_to_open():
            self._open(name)
        self._join_unrelated()
        self.tables = keys.joined_by_tag(self.tables)
        self.ignored["naming no image"] += self._unrelated
        self._require_given_columns()
        self._choose_labels()
        self._drop_silent_tables()
        if self._unreadable:
            raise Undecided(self._unreadable[0], ("ignore that file", {"tables": patterns(self.tables)}))

    def _files_to_open(self) -> list[str]:
        if self._tree.single:
            return self._tree.names
        kinds = collections.defaultdict(list)
        for name in self._tree.others:
            if named_as_something_else(self._tree.root, name) and not (
                self._config.tables and chosen(name, self._config)
            ):
                self.ignored["no labels, by the name"].append(name)
            else:
                kinds[posixpath.dirname(name), posixpath.splitext(name)[1].lower()].append(name)
        names = []
        companions: dict[str, list[str]] = collections.defaultdict(list)
        for (_, suffix), files in kinds.items():
            stems = [posixpath.splitext(posixpath.basename(name))[0] for name in files[:50]]
            if 2 * sum(
                (len(files) > 3 or not split_in(stem)) and self._index.has(stem) for stem in stems
            ) > len(stems):
                companions[suffix] += files
            elif len(files) > _MOST_TABLES:
                self.ignored["too many to be tables"] += files
            else:
                names += files
        for suffix, files in companions.items():
            self._open_companions(suffix, files)
        return in_natural_order(names)

    def _open_companions(self, suffix: str, files: list[str]) -> None:
        """Files named after their images are a table in pieces if they hold labels that repeat."""

        def label(name: str) -> str | None:
            return label_in(suffix, head_of(self._tree.root / name, 1 << 20), self._config.label_key)

        sample = list(map(label, files[:: max(1, len(files) // 40)]))
        captions = suffix == ".txt" and (len(self._classes) > 1 or len(set(sample)) == len(sample))
        if captions or 2 * sample.count(None) > len(sample) or not chosen(f"*{suffix}", self._config):
            self.ignored[ONE_FOR_EACH] += files
            return
        rows = []
        for name in files:
            stem = posixpath.splitext(name)[0]
            rows.append(
                Row(1, [stem if self._index.matches(stem) else posixpath.basename(stem), label(name) or ""])
            )
        self.tables.append(
            Table(f"*{suffix}", ["path", "label"], rows, self._finder("*"), labels=[1], sure=True)
        )

    def _finder(self, name: str) -> ImageFinder:
        return ImageFinder.for_table(self._tree, name, self._index, self._config)

    def _open(self, file: str) -> None:
        path, single = self._tree.root / file, self._tree.single
        in_sheet = any(
            pattern.partition("#")[0] in (file, glob.escape(file)) for pattern in self._config.tables
        )
        if not (chosen(file, self._config) or in_sheet):
            self.ignored["not in --tables"].append(file)
            return
        try:
            if single or file.lower().endswith(table_files.SUFFIXES) or is_plain_list(path):
                guesses: list[str] = []
                before = len(self.tables)
                for sheet, readings in table_files.sheets(
                    path, self._config.table_encoding, guesses.append
                ).items():
                    if chosen(name := f"{file}#{sheet}" if sheet else file, self._config):
                        self._add(name, readings)
                if len(self.tables) > before:
                    self._source.warnings += guesses
                if single and not self.tables:
                    open_table(file, [], self._finder(file), self._config)
                if len(self.tables) > before or not mentions_images(path, self._index):
                    return
                cause = "we find no column of them"
            elif (
                is_packed_table(file)
                and not path.with_suffix("").exists()
                and mentions_images(path, self._index)
            ):
                cause = "it is packed. Unpack it"
            elif (
                is_packed_table(file)
                or archive.is_archive(path)
                or path.suffix.lower() in (".npz", ".rec")
                or "tfrec" in file
                or not mentions_images(path, self._index)
            ):
                self.ignored["not images"].append(file)
                return
            else:
                cause = "we do not read files of this kind"
        except Undecided:
            raise
        except InputError as error:
            if single:
                raise InputError(f"{self._tree.shown}: {error}") from error
            if isinstance(error, NoImagesNamed) or not (
                mentions_images(path, self._index) or sounds_like_labels(file)
            ):
                self.ignored["unreadable, and naming no image"].append(file)
                return
            cause = str(error).rstrip(".")
        self._unreadable.append(
            f"{file} may hold labels or splits of the images, but {cause}. A CSV of paths and labels always "
            "works."
        )

    def _add(self, name: str, readings: list[Rows]) -> None:
        try:
            table = regrouped(open_table(name, readings, self._finder(name.partition("#")[0]), self._config))
        except NoImagesNamed:
            self._unrelated[name] = readings
            return
        if undone := sum(NOT_DONE in row.cells for row in table.rows):
            table.rows = [row for row in table.rows if NOT_DONE not in row.cells]
            self._source.warn(f"Left out {undone:,} task(s) of {name} that nobody has labelled.")
        cells = [cell(row, table.path) for row in table.sample]
        announced = self._tree.single or named_split(table) or is_named(table.title(table.path), PATH_NAMES)
        repeats = any(len(table.values(column)) < len(table.rows) for column in table.unused())
        announced = announced or (repeats and sounds_like_labels(name))
        # Numbers in a log or a class list may happen to be the names of some images.
        by_chance = (
            not any(map(has_image_suffix, cells))
            and not announced
            and (
                sounds_like_class_list(name)
                or (all(map(str.isdigit, cells)) and 2 * len(table.rows) < len(self._images))
            )
        )
        elsewhere = not announced and not sounds_like_labels(name) and not self._found(table)
        in_image_order = (
            table.width == 1 and all(map(str.isdigit, cells)) and 2 * len(set(cells)) <= len(cells)
        )
        if by_chance or in_image_order or elsewhere or not table.rows:
            self._unrelated[name] = readings
        else:
            self.tables.append(table)

    def _found(self, table: Table) -> list[Path]:
        """The images of a sample of the table's rows."""
        paths = (table.finder.find(cell(row, table.path), named_split(table)) for row in table.sample)
        return [path for path in paths if isinstance(path, Path)]

    def _join_unrelated(self) -> None:
        """Opens the tables that name no image, but know them by an id or by a part of their paths."""
        waiting = [name for name in self._unrelated if not sounds_like_class_list(name)]

        def join(opened: Callable[[str, list[Rows]], Table | None]) -> bool:
            tables = [table for name in waiting if (table := opened(name, self._unrelated[name]))]
            # Ids that fit only a few of the images do so by chance.
            tables = [
                t for t in tables if named_split(t) or t.key is None or 2 * len(t.rows) >= len(self._images)
            ]
            for table in tables:
                waiting.remove(table.name)
                del self._unrelated[table.name]
            self.tables += tables
            return bool(tables)

        for index in list(self.tables) if waiting else ():
            index.key = keys.id_column(index)
            if index.key is None or not join(partial(keys.joined_by_id, index=index, config=self._config)):
                index.key = None
        if waiting and not any(table.unused() for table in self.tables):
            for known, of_folders in keys.kinds_of_key(self._images):
                join(partial(keys.joined_by_key, keys=known, finder=self._finder("*"), of_folders=of_folders))

    def _require_given_columns(self) -> None:
        for flag in ("path_column", "label_column", "split_column", "group_column"):
            wanted = getattr(self._config, flag)
            found = (t.columns(wanted) if flag == "label_column" else t.column(wanted) for t in self.tables)
            if wanted not in (None, "none") and all(columns in (None, []) for columns in found):
                if not self.tables:
                    raise InputError(
                        f"--{flag} is for a table, but none in {self._tree.shown} names its images."
                    )
                widest = max(self.tables, key=lambda table: table.width)
                raise InputError(f"{widest.name}: {widest.lacks(flag, wanted)}")
        files = [*self._tree.others, *(table.name for table in self.tables)]
        for pattern in set(self._config.tables) - {"none"}:
            if not any(chosen(name, replace(self._config, tables=(pattern,))) for name in files):
                raise InputError(
                    f"--tables={pattern} matches no file in {self._tree.shown}. Give its path from there."
                )

    def _folder_class(self, path: Path) -> str | None:
        inside = path.is_relative_to(self._tree.root)
        label = self._layout.place(path.relative_to(self._tree.root).as_posix()).label if inside else None
        return label if label in self._classes else None

    def _choose_labels(self) -> None:
        config = self._config
        for table in self.tables:
            take_given_columns(table, config)
            if config.split_column != "none":
                take_coded_splits(table, given=bool(config.split_column))
            require_known_splits(table)
        if config.label_column == "none" or config.label_pattern or config.takes_folders_as_they_are:
            for table in self.tables:
                table.labels = []
            return
        # The column that a flag names outranks whatever another table has for the same images.
        given = self._covered_by([table for table in self.tables if table.labels and config.label_column])
        for table in self.tables:
            if not table.labels and not given(table):
                table.labels = targets.columns_for(config.task, table, table.unused(), self._source)
                table.sure = bool(table.labels)
                take_sure_labels(table, self._folder_class, self._classes)
        sure = [table for table in self.tables if table.sure]
        passed_over = {table.title(column) for table in sure for column in table.unused()} - {""}
        names = {v for t in sure for c in t.labels for v in t.values(c) if not v[-1].isdigit()}

        def may_be_label(table: Table, column: int) -> bool:
            """The `site` in test.csv is no label if it shares no value with the `label` in train.csv."""
            values, title = table.values(column), table.title(column)
            other = names and title and names.isdisjoint(values) and not any(v[-1].isdigit() for v in values)
            return not other and title not in passed_over

        covered = self._covered_by(sure)
        unsure = {
            table: [column for column in table.unused() if may_be_label(table, column)]
            for table in self.tables
            if not table.sure and not covered(table)
        }
        for table, columns in unsure.items():
            if not _MEASUREMENTS.search(posixpath.basename(table.name).lower()):
                table.labels = self._only_label(table, possible_labels(table, columns))
        # Boxes and sizes are the labels only where nothing else could be.
        if len(self._classes) < 2 and not any(table.labels for table in self.tables):
            for table, columns in unsure.items():
                if not holds_boxes(table, columns):
                    measures = [column for column in columns if not counts_rows(table, column)] or columns
                    table.labels = self._only_label(table, measures)

    def _covered_by(self, tables: list[Table]) -> Callable[[Table], bool]:
        images: set[object] = set()

        def covered(table: Table) -> bool:
            if tables and not images:
                images.update(
                    t.finder.find(cell(row, t.path), named_split(t)) for t in tables for row in t.rows
                )
            found = self._found(table) if tables else []
            return 10 * len(images.intersection(found)) > 9 * len(set(found))

        return covered

    def _only_label(self, table: Table, possible: list[int]) -> list[int]:
        """The one column that could be the label, or those of plain tags or numbers. Otherwise it asks."""
        naming = [c for c in possible if all(FILE_NAME.search(cell(row, c)) for row in table.sample)]
        possible = [column for column in possible if column not in naming]
        if possible and len(self._classes) > 1 and any(map(self._folder_class, self._found(table))):
            # Beside class folders, only values that repeat can be a rival set of classes.
            possible = [c for c in possible if 1 < len(table.values(c)) <= 0.8 * len(table.rows)]
            if len(possible) > 1:
                raise ask_for_label(
                    table, possible, ("the folders are the classes", {"label_column": "none"})
                )
        automatic = self._config.task == "auto"
        if len(possible) > 1 and not (automatic and targets.plainly_together(table, possible)):
            raise ask_for_label(table, possible, *targets.other_readings(table, possible))
        return possible

    def _drop_silent_tables(self) -> None:
        """Drops the tables with no label, split or group, but reads bare lists named after the classes."""
        silent = [
            table
            for table in self.tables
            if not (
                table.labels or self.split_of(table) or table.split is not None or table.group is not None
            )
        ]
        lists = [table for table in silent if not table.unused() and len(table.rows) < len(self._images)]
        titles = [canonical(t.name.partition("#")[2] or Path(t.name).stem) for t in lists]
        by_class = len(lists) > 1 and len({tuple(words(title)) for title in titles}) == len(titles)
        by_class = by_class and not self._config.takes_folders_as_they_are
        if set(titles) <= self._classes or (by_class and len(self._classes) < 2 and silent == self.tables):
            for table, title in zip(lists, titles, strict=True):
                rows = [Row(row.line, [cell(row, table.path), title]) for row in table.rows]
                self.tables.append(Table(table.name, ["path", "file name"], rows, table.finder, labels=[1]))
            lists = []
        for table in silent:
            self.tables.remove(table)
            if all(table.name != other.name for other in self.tables):
                self.ignored["no label or split"].append(table.name)
            self._point_out_group(table)
        if lists and not self._tree.single:
            raise Undecided(
                f"{some(table.name for table in lists)} list(s) some of the images, without saying what for. "
                "Name a list of a split after it, such as test.txt, or give one of images to drop as "
                "--exclude.",
                ("ignore such lists", {"tables": patterns(self.tables)}),
            )
        if (
            self._tree.single
            and not any(table.labels for table in self.tables)
            and not self._config.label_pattern
        ):
            raise Undecided(
                f"{self._tree.shown}: it lists images but no labels. Add a column of labels, or give the "
                "folder that holds it and the class folders.",
                ("each image's folder is its class", folders.INNERMOST),
            )
        for table in self.tables:
            self._point_out_group(table)

    def split_of(self, table: Table) -> str | None:
        """The split of all its rows. Its folder counts only where the images' own folders say nothing."""
        folder = "" if self._layout.has_splits else posixpath.dirname(table.name)
        return named_split(table) or split_of_file(folder)

    def _point_out_group(self, table: Table) -> None:
        said = any("--group_column" in warning for warning in self._source.warnings)
        if not (said or self._config.group_column) and (column := likely_group(table)) is not None:
            self._source.warn(group_advice(table, column))
