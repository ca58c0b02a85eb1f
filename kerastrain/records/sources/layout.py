"""Reads a source of image files: joins what its folders and its tables say, and checks that they agree."""

import collections
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import foreign_images
from kerastrain.records.names import canonical, in_natural_order, split_in, split_of_file, words
from kerastrain.records.sources import folders, targets
from kerastrain.records.sources.annotations import ONE_FOR_EACH, Annotations, named_split, patterns
from kerastrain.records.sources.folders import Layout, plain_spelling, stores_files
from kerastrain.records.sources.source import Item, Source, Tree, Undecided, read_class_list, some
from kerastrain.records.sources.table import Entry, Table, finish_labels
from kerastrain.records.sources.table_files import DELIMITED, LISTS

_BY_FILE_NAME = {"label_pattern": r"([^/]+?)[ ._(-]*[0-9]+\)?\.\w+$"}
_WITH_BOXES = re.compile(r"([^\W\d]\S*)( \d+){4}( \1( \d+){4})*")  # as in ImageNet's solutions
# Nobody expects these to be converted, so they are passed over without a warning.
_NOTES = (".txt", ".md", ".markdown", ".json", ".xml", ".yaml", ".yml", ".ini", ".db")


class NoClasses(Undecided):
    """Neither the folders nor any table gives the images a class."""


@dataclass(eq=False)
class _Listing:
    """A table with its rows resolved to images."""

    table: Table
    entries: list[Entry]

    @property
    def family(self) -> str:
        """Equal for `train1.txt` and `test1.txt`, which belong together."""
        parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\x00-\x7f]+", self.table.name)
        return " ".join(re.sub("^(train|val|test)(?=list)", "", p) for p in parts if not split_in(p))

    def labels(self) -> dict[str, str]:
        return {
            e.image: str(e.item.label)
            for e in self.entries
            if e.item.label and isinstance(e.item.content, Path)
        }

    def respell(self, spelling: dict[str, str]) -> None:
        self.entries = [
            e._replace(item=replace(e.item, label=spelling[str(e.item.label)]))
            if e.item.label in spelling
            else e
            for e in self.entries
        ]


def read(tree: Tree, config: SourceConfig) -> Source:
    return _Reading(tree, config).source


class _Reading:
    def __init__(self, tree: Tree, config: SourceConfig) -> None:
        self.tree, self.config, self.source = tree, config, Source("folders", (), ())
        self.path_splits = ""  # the part of the images' paths that gave their splits
        literal = config.takes_folders_as_they_are
        masks = set() if literal else folders.masks(tree)
        self.images = [name for name in tree.images if name not in masks]
        if literal:
            self.layout = folders.literal_reading(tree, config)
        else:
            self.layout = (
                Layout({}) if config.format == "table" else folders.best_reading(self.images, tree.shown)
            )
        self.notes = Annotations(tree, self.images, self.layout, config, self.source)
        self.notes.ignored["masks of the images"] += sorted(masks)
        self.listings = [self._listing(table) for table in self.notes.tables]
        self.labelled = sorted(
            (one for one in self.listings if one.table.labels), key=lambda one: not one.table.sure
        )
        self.by_folders = self._folders_give_classes()
        if self.labelled and not self.by_folders:
            self._choose_task()
        self.labels = self._table_labels()
        self.splits = self._table_splits()
        self._assemble()
        self._explain()

    def _listing(self, table: Table) -> _Listing:
        # A folder's name counts for a table only where the images' own folders say nothing.
        by_folder = (
            None
            if any(p.split for p in self.layout.places.values())
            else split_of_file(posixpath.dirname(table.name))
        )
        one = _Listing(table, list(table.entries(self.tree.root, named_split(table) or by_folder)))
        if table.labels and (
            boxed := {m[0]: m[1] for m in map(_WITH_BOXES.fullmatch, table.values(table.labels[0])) if m}
        ):
            one.respell(boxed)
        return one

    def _choose_task(self) -> None:
        entries = [entry for one in self.labelled for entry in one.entries]
        targets.choose_task([one.table for one in self.labelled], entries, self.config.task, self.source)
        for one in self.labelled if self.source.task else ():
            one.entries = self._listing(one.table).entries

    def _without(self, dropped: Iterable[_Listing]) -> dict[str, object]:
        names = {one.table.name for one in dropped}
        return {"tables": patterns([one.table for one in self.listings if one.table.name not in names])}

    def _folders_give_classes(self) -> bool:
        """Whether the folders name the classes. If so, the tables' labels are respelt as those names."""
        config, classes = self.config, self.layout.labels()
        if config.label_pattern or not self.labelled:
            return not config.label_pattern
        if len(classes) < 2 or config.task not in ("auto", "single_label"):
            return False
        # Tables with the same column share a vocabulary, as GTSRB's one for each folder do.
        pairs: dict[tuple[str, ...], set[tuple[str, str]]] = collections.defaultdict(set)
        for one in self.labelled:
            found = ((label, self.layout.place(image).label) for image, label in one.labels().items())
            pairs[_vocabulary(one.table)] |= {(label, folder) for label, folder in found if folder}
        covered = {folder for found in pairs.values() for _, folder in found}
        asked = config.image_dir or config.path_column or config.label_column
        if (asked and covered) or all(stores_files(name, alone=True) for name in covered or classes):
            return False
        for one in self.labelled:
            if not _same_classes(pairs[_vocabulary(one.table)], classes):
                label, folder = min(
                    pairs[_vocabulary(one.table)], key=lambda pair: (pair[0] == pair[1], pair)
                )
                raise Undecided(
                    f"{self.tree.shown} has image folders and {one.table.name}, which labels them otherwise "
                    f"({label!r} in the folder {folder}). Choose with --format=table or --format=folders.",
                    ("the table's labels", {"format": "table"}),
                    ("the folders' names, with any splits in the table", {"label_column": "none"}),
                )
        if self._tables_stand_alone():
            return False
        for one in self.labelled:
            one.respell(self._as_folder_names(one, dict(pairs[_vocabulary(one.table)]), classes))
        return True

    def _tables_stand_alone(self) -> bool:
        """Text tables with most images' labels and splits are the data set, whatever the folders are."""
        plain = [
            o
            for o in self.labelled
            if o.table.name.lower().endswith(DELIMITED + LISTS) and not o.table.finder.ids
        ]
        entries = [entry for one in plain for entry in one.entries]
        return (
            plain == self.listings
            and any(entry.item.split == "train" for entry in entries)
            and 2 * len(entries) >= len(self.images)
            and not any(place.split for place in self.layout.places.values())
        )

    def _as_folder_names(self, one: _Listing, seen: dict[str, str], classes: set[str]) -> dict[str, str]:
        """Matches the labels of images outside the class folders: by example, spelling or a class list."""
        labels = set(one.labels().values())
        plain = {plain_spelling(name): name for name in classes}
        if labels - set(seen) and all(map(str.isdigit, labels)) and not any(map(str.isdigit, classes)):
            plain |= self._numbered_classes(classes, first=int(max(map(int, labels)) == len(classes)))
        spelling = {}
        for label in labels:
            if name := seen.get(label) or (label if label in classes else plain.get(plain_spelling(label))):
                spelling[label] = name
        shifted = all(map(str.isdigit, labels)) and any(
            {plain_spelling(str(int(label) + step)) for label in labels} <= set(plain) for step in (1, -1)
        )
        unknown = {label for label in labels - set(spelling) if not _means_no_label(label)}
        if unknown and (not spelling or shifted):
            raise Undecided(
                f"The labels in {one.table.name}, such as {min(unknown)!r}, are not the names of the class "
                f"folders, such as {min(classes)!r}. Spell them alike or, for numbers, add a classes.txt "
                "with the folders' names in that order.",
                ("leave out the images that it labels", self._without([one])),
            )
        return spelling

    def _numbered_classes(self, classes: set[str], first: int) -> dict[str, str]:
        for name in self.notes.ignored["naming no image"]:
            if name.lower().endswith(LISTS) and (self.tree.root / name).stat().st_size < 1 << 20:
                try:
                    listed = read_class_list(self.tree.root / name, self.config, self.source.warn)
                except InputError:
                    continue
                listed = tuple(line if line in classes else line.split()[0] for line in listed)
                if classes <= set(listed):
                    self.notes.ignored["naming no image"].remove(name)
                    self.source.note("Class numbers", name)
                    return {plain_spelling(str(number)): line for number, line in enumerate(listed, first)}
        return {}

    def _table_labels(self) -> dict[str, _Listing]:
        """The table that labels each image. Others may label it too, if they mean the same classes."""
        owners: dict[str, _Listing] = {}
        known: dict[str, str] = {}
        for one in self.labelled:
            labels = one.labels()
            rivals = [image for image in labels if image in known and owners[image].family != one.family]
            pairs = {(labels[image], known[image]) for image in rivals}
            differing = [image for image in rivals if labels[image] != known[image]]
            if differing and _same_classes(pairs, set()) and set(labels.values()).isdisjoint(known.values()):
                one.respell(dict(pairs))
                labels = one.labels()
            elif differing:
                image = differing[0]
                raise self._rivalry(
                    owners[image], one, f"label {image} as {known[image]!r} and {labels[image]!r}"
                )
            elif (
                known
                and labels
                and not rivals
                and all(map(_is_number, labels.values())) != all(map(_is_number, known.values()))
            ):
                other = next(iter(owners.values()))
                if not all(map(_means_no_label, labels.values())):
                    raise self._rivalry(other, one, "share no class: one has numbers and the other names")
            for image, label in labels.items():
                if image not in known:
                    known[image], owners[image] = label, one
        return owners

    def _rivalry(self, first: _Listing, second: _Listing, difference: str) -> Undecided:
        def keeping(kept: _Listing, dropped: _Listing) -> tuple[str, dict[str, object]]:
            images = {
                entry.image for one in self.listings if one.family == kept.family for entry in one.entries
            }
            rivals = [
                one
                for one in self.listings
                if one.family != kept.family
                and bool(one.table.labels) == bool(dropped.table.labels)
                and any(entry.image in images for entry in one.entries)
            ]
            return f"as in {kept.table.name}", self._without([dropped, *rivals])

        return Undecided(
            f"{self.tree.shown} holds two tables, {first.table.name} and {second.table.name}, that "
            f"{difference}. Choose with --tables.",
            keeping(first, second),
            keeping(second, first),
        )

    def _table_splits(self) -> dict[str, str]:
        """The split of each listed image. One that is listed for training too stays held out."""
        given: dict[str, set[str | None]] = collections.defaultdict(set)
        for one in self.listings:
            given[one.family] |= {entry.item.split for entry in one.entries} - {None}
        claims: dict[str, tuple[str, _Listing]] = {}
        doubled = set()
        for one in self.listings:
            for image, item, _ in one.entries:
                if not item.split or not isinstance(item.content, Path):
                    continue
                split, other = claims.setdefault(image, (item.split, one))
                if split != item.split:
                    if other.family != one.family and len(given[other.family]) > 1 < len(given[one.family]):
                        raise self._rivalry(other, one, f"put {image} in {split} and in {item.split}")
                    claims[image] = max(
                        claims[image],
                        (item.split, one),
                        key=lambda c: ("train", "test", "validation").index(c[0]),
                    )
                    if other.family == one.family and "trainval" not in f"{one.table.name}{other.table.name}":
                        doubled.add(image)
        splits = {}
        for image, (split, one) in claims.items():
            folder = self.layout.place(image).split
            held_out = split == "train" and folder in ("validation", "test")
            if held_out and len(given[one.family]) > 1 and self.by_folders:
                raise Undecided(
                    f"{one.table.name} lists {image} for training, but its folder is for {folder}.",
                    ("the folders' splits", folders.AS_THEY_ARE),
                    ("the table's splits", {"format": "table"}),
                    ("the table's splits", {"format": "table", **folders.INNERMOST}),
                )
            splits[image] = str(folder) if held_out and len(given[one.family]) == 1 else split
        if doubled:
            example = min(doubled)
            self.source.warn(
                f"{len(doubled):,} image(s) are listed for two splits and were kept in one, such as "
                f"{example} in {splits[example]}."
            )
        return splits

    def _assemble(self) -> None:
        source, tree = self.source, self.tree
        if self.by_folders and not self.listings:  # The usual case keeps nothing in memory for each image.
            self._require_plausible(self.layout.labels(), len(self.images))
            by_name = not any(p.split for p in self.layout.places.values()) and self._named_for_splits(
                self.images
            )
            places = ((name, self.layout.place(name)) for name in self.images)
            source.items = (
                Item(name, tree.root / name, place.label, _split_of_image(name) if by_name else place.split)
                for name, place in places
            )
            source.paths, source.total = tree.paths([*self.images, *tree.others]), len(self.images)
            return
        groups = {e.image: e.item.group for one in self.listings for e in one.entries if e.item.group}
        placed = (
            self._by_folder()
            if self.by_folders
            else self._by_pattern()
            if self.config.label_pattern
            else self._by_table()
        )
        placed = self._in_listed_splits(placed)
        items = [
            replace(
                item,
                split=self.splits.get(image) or self.layout.place(image).split or item.split,
                group=groups.get(image),
            )
            for image, item in placed
        ]
        if not any(item.split for item in items) and not self.config.takes_folders_as_they_are:
            items = self._with_splits_of_paths([image for image, _ in placed], items)
        items = self._without_placeholders(items) + self._bad_rows()
        if source.task:
            items = targets.join_rows(items, source)
        else:
            self._require_plausible({str(item.label) for item in items if item.label}, len(items))
        files = [tree.root / name for name in (tree.names if tree.single else tree.others)]
        source.items, source.total = items, len(items)
        source.paths = [*files, *(item.content for item in items if isinstance(item.content, Path))]
        if self.labelled and not self.by_folders:
            source.format = "table"
            finish_labels(items, [tree.root / one.table.name for one in self.labelled], source, self.config)

    def _with_splits_of_paths(self, images: list[str], items: list[Item]) -> list[Item]:
        """Takes splits from the paths, if they show a training split of several classes and another."""
        if self._named_for_splits(images):
            return [
                replace(item, split=_split_of_image(image)) for image, item in zip(images, items, strict=True)
            ]
        paths = [posixpath.dirname(image) for image in images]
        start = len(posixpath.commonprefix([path + "/" for path in paths]).rpartition("/")[0])
        splits = {path: split_of_file(path[start:]) for path in set(paths)}
        placed = [replace(item, split=splits[path]) for path, item in zip(paths, items, strict=True)]
        classes = {item.label for item in placed if item.split == "train"}
        if len(classes) < 2 or not set(splits.values()) - {None, "train"}:
            return items
        self.path_splits = "the folders"
        return placed

    def _named_for_splits(self, images: list[str]) -> bool:
        """Whether every file is called like `train_7.jpg` or `test_3.jpg`, and these are not the classes."""
        splits = set(map(_split_of_image, images)) if all(map(_split_of_image, images)) else set()
        if (
            len(splits) < 2
            or "train" not in splits
            or self.config.label_pattern
            or self.config.takes_folders_as_they_are
        ):
            return False
        if any(map(split_in, self.layout.labels())):
            return False
        self.path_splits = "the images' names"
        return True

    def _without_placeholders(self, items: list[Item]) -> list[Item]:
        """`unlabelled` is no class, and neither is an `unknown` or -1 that training lacks."""
        if self.config.takes_folders_as_they_are:
            return items
        training = {item.label for item in items if item.split in (None, "train")}
        labels = {label for item in items if isinstance(label := item.label, str)}
        dropped = {label for label in labels - training if training and _means_no_label(label)}
        if self.config.format != "table" and not self.config.label_pattern:
            for label in filter(folders.says_unlabelled, sorted(labels - dropped)):
                dropped.add(label)
                self.source.warn(
                    f"The label {label!r} is taken for none. If it is a class, pass --format=table."
                )
        return [replace(item, label=None) if item.label in dropped else item for item in items]

    def _by_folder(self) -> list[tuple[str, Item]]:
        labels = {image: label for one in reversed(self.labelled) for image, label in one.labels().items()}
        return [
            (name, Item(name, self.tree.root / name, self.layout.place(name).label or labels.get(name)))
            for name in self.images
        ]

    def _by_pattern(self) -> list[tuple[str, Item]]:
        pattern = re.compile(str(self.config.label_pattern))
        found = {name: Item(name, self.tree.root / name) for name in self.images} or {
            e.image: e.item for one in self.listings for e in one.entries if isinstance(e.item.content, Path)
        }
        placed = []
        for image, item in found.items():
            match = pattern.search(canonical(item.name))
            label = match and ("_".join(filter(None, match.groups())) if pattern.groups else match[0])
            # The folder of loose test images is no class.
            loose = label and split_in(label) in ("validation", "test") and stores_files(label, alone=True)
            placed.append((image, replace(item, label=None if loose else label or None)))
        return placed

    def _by_table(self) -> list[tuple[str, Item]]:
        placed: list[tuple[str, Item]] = []
        for one in self.labelled:
            earlier = {(image, item.label) for image, item in placed}
            for image, item, where in one.entries:
                if (image, item.label) in earlier:
                    continue
                if item.label is None and isinstance(item.content, Path):
                    if image in self.labels:
                        continue
                    if (
                        self.splits.get(image) or self.layout.place(image).split
                    ) != "test" and not self.source.task:
                        item = replace(item, content=InputError(f"the row has no label ({where})"))
                placed.append((image, item))
        # Class folders that the tables leave alone still count, if the tables use those classes too.
        listed, classes = {image for image, _ in placed}, {item.label for _, item in placed}
        touched = set(map(folders.folder_of, listed))
        if len(self.layout.labels("train")) == 1 and all(
            self.layout.place(i).split != "train" for i in listed
        ):
            classes |= self.layout.labels("train")
        unlisted = []
        for name in (name for name in self.images if name not in listed):
            label = self.layout.place(name).label
            if label and label in classes and not self.source.task and folders.folder_of(name) not in touched:
                placed.append((name, Item(name, self.tree.root / name, label)))
            else:
                unlisted.append(name)
        if unlisted and not self.config.image_dir:
            tables = some(one.table.name for one in self.labelled)
            self.source.warn(
                f"Passed over {len(unlisted):,} image(s) that {tables} gives no label, such as {unlisted[0]}."
            )
        return placed

    def _in_listed_splits(self, placed: list[tuple[str, Item]]) -> list[tuple[str, Item]]:
        """Where the training images are listed, one that is in no list and no split's folder is left out."""
        if "train" not in self.splits.values():
            return placed
        with_splits = [
            one for one in self.listings if any(entry.image in self.splits for entry in one.entries)
        ]
        places = {posixpath.dirname(one.table.name) for one in with_splits}
        apart = {one for one in self.labelled if posixpath.dirname(one.table.name) not in places}
        kept: list[tuple[str, Item]] = []
        dropped: list[tuple[str, Item]] = []
        for image, item in placed:
            has_place = (
                image in self.splits or self.layout.place(image).split or self.labels.get(image) in apart
            )
            (
                kept if has_place or item.label is None or isinstance(item.content, InputError) else dropped
            ).append((image, item))
        if dropped:
            self.source.warn(
                f"Left out {len(dropped):,} image(s) that are in none of the splits of "
                f"{some(one.table.name for one in with_splits)}, such as {dropped[0][0]}."
            )
        return kept

    def _bad_rows(self) -> list[Item]:
        """The rows that cannot be used, from tables that `_by_table` has not gone through."""
        bad = []
        for one in self.listings:
            rows = [entry.item for entry in one.entries if isinstance(entry.item.content, InputError)]
            if not rows or (one.table.labels and not self.by_folders):
                continue
            gives_labels = any(self.layout.place(image).label is None for image in one.labels())
            # A few deleted images do no harm, but a split that is mostly lost would be trained on.
            unclear = any("missing" not in str(item.content) for item in rows) or 2 * len(rows) > len(
                one.entries
            )
            absent_test = not self.by_folders and all(item.split == "test" for item in rows)
            if gives_labels or (
                unclear and not absent_test and (one.table.split is not None or any(i.split for i in rows))
            ):
                bad += rows
            else:
                self.source.warn(
                    f"Passed over {len(rows):,} row(s), such as {rows[0].name}: {rows[0].content!s}."
                )
        return bad

    def _require_plausible(self, classes: set[str], count: int) -> None:
        source, config = self.source, self.config
        if config.label_pattern and not classes:
            raise InputError(
                f"--label_pattern={config.label_pattern} matches no image's path, such as "
                f"{some(self.images, 1)}."
            )
        if self.by_folders and not config.takes_folders_as_they_are:
            labelled = {folders.folder_of(image) for image in self.labels}
            source.warnings += self.layout.warnings
            source.warnings += [
                text for folder, text in self.layout.placeholders.items() if folder not in labelled
            ]
            self._require_used_label_files()
            for doubt, about in self.layout.doubts.items():
                if any(folders.folder_of(name) in about and name not in self.labels for name in self.images):
                    raise doubt
            self._require_class_folders(classes)
        if count >= 20 and len(classes) > 0.8 * count and config.task != "regression":
            source.warn(
                f"Nearly every image has a class of its own ({len(classes):,} classes for {count:,} images), "
                f"such as {min(classes)!r}. If those are not the classes, see --label_column, "
                "--label_pattern and --task."
            )

    def _require_used_label_files(self) -> None:
        """A split is not dropped as unlabelled while a file that we could not use sounds like its labels."""
        bare = {place.split for place in self.layout.places.values() if not place.label} - {None}
        bare -= {place.split for place in self.layout.places.values() if place.label}
        bare -= {self.layout.place(image).split for image in self.labels}
        for name in self._signs_of_labels():
            if split_of_file(name) in bare:
                raise Undecided(
                    f"{name} seems to label the {split_of_file(name)} images, but we find none of their "
                    "names in it. Save it as a CSV of paths and labels.",
                    ("leave those images out", self._without([])),
                )

    def _unread(self) -> list[str]:
        reasons = ("naming no image", "not images", "unreadable, and naming no image")
        return [name for reason in reasons for name in self.notes.ignored[reason]]

    def _signs_of_labels(self) -> list[str]:
        """A plain `labels.txt` is no sign, since it usually lists the classes."""
        sounding = (name for name in self._unread() if re.search("label|annot|truth|target", name.lower()))
        return [name for name in sounding if not re.search(r"(^|/)labels\.txt$|\.labels$", name.lower())]

    def _require_class_folders(self, classes: set[str]) -> None:
        ignored = self.notes.ignored
        unread, signs = self._unread(), self._signs_of_labels()
        signs += (
            [*ignored["no label or split"], *ignored["masks of the images"]][:1]
            if classes and stores_files(min(classes), alone=True)
            else []
        )
        storage = all(stores_files(name, alone=len(classes) == 1) for name in classes)
        if len(classes) > 1:
            storage = storage and (
                bool(signs) or all(re.search("im(a?ge?)|data", name.lower()) for name in classes)
            )
        if classes and not storage and not (len(classes) == 1 and signs):
            return
        message = folders.no_classes(self.tree)
        if classes:
            message = (
                f"{self.tree.shown} has no class folders: {some(in_natural_order(classes))} seem(s) only to "
                "store the images. Put each class in a folder of its own, or add a table of paths and labels."
            )
        remarks = [*self.layout.warnings, *self.layout.placeholders.values()]
        if remarks:
            message += f" {remarks[0]}"
        for reason in (ONE_FOR_EACH, "masks of the images", "no label or split"):
            message += f" Found no class in {some(ignored[reason], 1)} ({reason})." if ignored[reason] else ""
        if unread := [
            name for name in unread if name in signs or name.lower().endswith((*DELIMITED, ".json", ".xlsx"))
        ]:
            message += f" No image here is named in {some(unread)}; if they lie elsewhere, give --image_dir."
        choices = [("the folders are the classes", folders.AS_THEY_ARE)] if classes or remarks else []
        pattern = re.compile(_BY_FILE_NAME["label_pattern"])
        prefixes = [match[1] for name in self.images if (match := pattern.search(name)) and words(match[1])]
        if 1 < len(set(prefixes)) <= len(prefixes) / 2:
            choices.insert(0, (f"classes from the file names: {some(sorted(set(prefixes)))}", _BY_FILE_NAME))
        raise NoClasses(message, *choices)

    def _explain(self) -> None:
        source = self.source
        labels = [f"--label_pattern={self.config.label_pattern}"] if self.config.label_pattern else []
        if self.by_folders and self.layout.labels():
            folder, place = min(entry for entry in self.layout.places.items() if entry[1].label)
            labels.append(f"the class folders (such as {'/'.join(folder[: len(folder) - len(place.below)])})")
        labels += [f"{one.table.name} ({_columns(one.table, one.table.labels)})" for one in self.labelled]
        source.note("Labels", some(labels, 5))
        splits = [
            one.table.name
            + ("" if (column := one.table.split) is None else f" ({_columns(one.table, [column])})")
            for one in self.listings
            if any(entry.item.split for entry in one.entries)
        ]
        by_path = (
            "the folders" if any(place.split for place in self.layout.places.values()) else self.path_splits
        )
        source.note("Splits", some(filter(None, [by_path, *splits]), 5) or "none in the source")
        if groups := [
            f"{o.table.name} ({_columns(o.table, [c])})"
            for o in self.listings
            if (c := o.table.group) is not None
        ]:
            source.note("Groups", some(groups))
        for reason, names in self.notes.ignored.items():
            if names:
                source.note("Ignored", f"{some(names)} ({reason})")
        given = {*self.splits.values(), *(place.split for place in self.layout.places.values())}
        for name in self._unread():
            if name.lower().endswith(DELIMITED + LISTS) and split_in(posixpath.basename(name)) not in (
                None,
                "train",
                *given,
            ):
                source.warn(f"{name} is named after a split, but we find none of these images in it.")
        strays = [
            n
            for n in self.notes.ignored["not images"] + self.notes.ignored["too many to be tables"]
            if "." in posixpath.basename(n) and not n.lower().endswith(_NOTES)
        ]
        if strays:
            kind = f" {foreign_images(strays)}".rstrip()
            source.warn(
                f"Passed over {len(strays):,} file(s) that are not images, such as {strays[0]}.{kind}"
            )


def _columns(table: Table, columns: list[int]) -> str:
    if len(columns) > 1 and table.reader:
        return "columns " + some(map(table.flag_value, columns), 8)
    return "column " + table.flag_value(columns[0]) if len(columns) == 1 else "a column for each class"


def _vocabulary(table: Table) -> tuple[str, ...]:
    return (posixpath.splitext(table.name)[1], *map(table.flag_value, table.labels[:1]))


def _is_number(label: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.]+", label))


def _means_no_label(label: str) -> bool:
    return folders.is_placeholder(label) or label in ("-1", "?")


def _same_classes(pairs: set[tuple[str, str]], classes: set[str]) -> bool:
    """Whether labels and names match one to one, with no label that is the name of another class."""
    plain = {(plain_spelling(label) if _is_number(label) else label, name) for label, name in pairs}
    swapped = any(label != name and label in classes and not label.isdigit() for label, name in pairs)
    return not swapped and len(plain) == len(dict(plain)) == len({name for _, name in plain})


def _split_of_image(name: str) -> str | None:
    return split_in(re.split(r"[\W_\d]", posixpath.basename(name))[0])
