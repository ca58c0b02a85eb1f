"""What a tree of loose images holds under one set of flags, and what that leaves unexplained."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from kerastrain.config.data import SourceConfig
from kerastrain.records.names import split_in, split_of_file
from kerastrain.sources import words
from kerastrain.sources.folders import AS_THEY_ARE, NO_SPLITS, read_folders
from kerastrain.sources.listings import ImageFiles, Unused
from kerastrain.sources.masks import doubtful_masks
from kerastrain.sources.table import Table
from kerastrain.sources.tree import Flags, Question, only_tables
from kerastrain.text import some

# Classes in `cat.7.jpg`, in `cats_train/7.jpg` and in `train_cats/7.jpg`.
_PATTERNS = (r"([^/]*[^\W\d_])[ ._(-]*[0-9]+\)?\.\w+$", "([^/_]+)_[^/]+/[^/]+$", "_([^/_]+)/[^/]+$")


class NoLabels(Question):
    """Neither the folders nor any table gives the images a label."""


def _only_holds_files(folder: str) -> bool:
    return words.stores_files(folder) or (
        words.has_digit(folder) and words.is_named(folder, words.GROUP_TITLE)
    )


class Survey:
    """The images, the places that their folders give them, and the tables that name them."""

    def __init__(self, files: ImageFiles, config: SourceConfig) -> None:
        self.files, self.tree, self.config = files, files.tree, config
        literal = config.takes_folders_as_they_are
        self.images = files.tree.images if literal else files.photos
        self.layout = read_folders(self.images, files.tree.shown, config)
        self.classes = self.layout.classes()
        if config.format == "table" or (not literal and all(map(words.stores_files, self.classes))):
            self.classes = set()
        # The others may only hold one patient's images, or one part of the files, if a table labels them.
        self.plain_classes = {name for name in self.classes if not _only_holds_files(name)}
        self.listings = files.listings(config)

    def folder_classes(self, table: Table) -> Sequence[str | None]:
        """The class folder of each row's image. Empty unless the folders have several classes."""
        images = table.images if len(self.plain_classes) > 1 else ()
        names = (self.layout.place(image).label if isinstance(image, str) else None for image in images)
        return [name if name in self.plain_classes else None for name in names]

    def without(self, dropped: Collection[Table] = ()) -> Flags:
        """The value of --tables that reads all the tables but these, and no other file."""
        return only_tables(table.name for table in self.listings.tables if table not in dropped)

    def require_class_folders(self, labelled: Collection[str]) -> None:
        """Asks whatever casts doubt on the folders' classes, for the images not yet `labelled`."""
        if self.config.takes_folders_as_they_are:
            if not self.classes:
                raise self._no_labels()
            return
        folders = {name.rpartition("/")[0] for name in self.images if name not in labelled}
        for question, about in self.layout.doubts:
            if not folders.isdisjoint(about):
                raise Question(str(question), *([{"format": "table"}] if labelled else []), *question.answers)
        unexplained = self._unread() or self.listings.unused[Unused.FOR_EACH]
        if len(self.classes) < (2 if unexplained else 1):
            raise self._no_labels()
        self._require_photos()
        if not self.config.tables and (doubt := next(self._doubts(folders), None)):
            raise Question(f"{doubt}. Save it as a CSV file of paths and labels.", self.without())

    def _require_photos(self) -> None:
        classes = {folder: place.label for folder, place in self.layout.places.items()}
        if masks := doubtful_masks(self.tree.root, self.images, classes):
            # What all their names end in, or else what their folders are called, tells them from the photos.
            ending = posixpath.commonprefix([name[::-1] for name in masks])[::-1]
            homes = {posixpath.basename(posixpath.dirname(name)) for name in masks}
            unwanted = [
                f".*{re.escape(ending)}$",
                *(f"(?:.*/)?{re.escape(h)}/" for h in homes if len(homes) == 1),
            ]
            raise Question(
                f"{len(masks):,} image(s), such as {masks[0]}, may be masks of photos of their names.",
                *map(self.layout.leaving_out, unwanted),
                AS_THEY_ARE,
            )

    def _doubts(self, folders: set[str]) -> Iterator[str]:
        """Yields the signs that a file which names no image holds labels all the same."""
        places = self.layout.places
        numbered = {part.lstrip("0") for path in places for part in path.split("/") if words.has_digit(part)}
        for table in self.listings.unrelated:
            keys = (
                [posixpath.basename(x.rstrip("/")).lstrip("0") for x in c if x] for c in table.columns[:3]
            )
            keyed = any(sum(key in numbered for key in column) > max(2, 0.7 * len(table)) for column in keys)
            if keyed and any(1 < len(set(column[1:])) < 0.7 * (len(table) - 1) for column in table.columns):
                yield f"{table.name} seems to label the folders, and not the images in them"
        bare = {places[folder].split for folder in folders} - {p.split for p in places.values() if p.label}
        for name in self._unread():
            if (split := split_of_file(name)) and split in bare and words.is_named(name, words.ANSWERS):
                yield f"{name} seems to label the {split} images, but we find none of their names in it"
        for name in self.listings.unused[Unused.FOR_EACH]:
            if name.lower().endswith(words.LABEL_SUFFIXES):
                yield f"{name} seems to label its image, but we read such files only in WebDataset shards"

    def _unread(self) -> list[str]:
        """The files that name no image, but may be meant to label them."""
        reasons = (Unused.NO_IMAGES, Unused.UNREADABLE, Unused.OTHER_KIND)
        return [
            name
            for name in (name for reason in reasons for name in self.listings.unused[reason])
            if name.lower().endswith((".csv", ".tsv", ".xlsx", ".jsonl"))
            or (words.is_named(name, words.ANSWERS) and posixpath.basename(name) != "labels.txt")
        ]

    def _no_labels(self) -> NoLabels:
        unused, unread, causes = self.listings.unused, self._unread(), []
        if stores := sorted(self.layout.classes()):
            causes.append(f"{some(stores)} seem(s) only to store the images.")
        if beside := unused[Unused.FOR_EACH]:
            causes.append(
                f"A file for each image, such as {beside[0]}, is not read: not labels, nor YOLO's boxes."
            )
        if self.files.masks:
            causes.append(
                f"{min(self.files.masks)} and its like seem to be masks; for a class, pass --format=folders."
            )
        if self.listings.tables:
            causes.append(f"We find no labels in {some([table.name for table in self.listings.tables])}.")
        strangers = [x for x in self.listings.unrelated if x.name in unread or x.path is not None]
        if strangers:
            causes.append(str(self.files.no_images_named(strangers[0], self.config)))
        elif unread:
            causes.append(
                f"No image is named in {some(unread)}, and labels are never matched by their order."
            )
        causes.append(
            "Put each class in a folder of its own and give the folder above them, or add a table of paths "
            "and labels. `kerastrain label --input=FOLDER` helps to make one. If all are good parts, "
            "pass --task=anomaly."
        )
        answers: list[Flags] = []
        sample = self.images[:: 1 + len(self.images) // 2000]
        for pattern in _PATTERNS:
            found = {match[1] for name in sample if (match := re.search(pattern, name))}
            if sum(bool(words.letters(name)) and not words.stores_files(name) for name in found) > 1:
                answers.append({"label_pattern": pattern})
        if not (unread or beside or self.files.masks):
            parts = (part for folder in self.layout.places for part in folder.split("/"))
            trains = any(words.is_bare_split(part) and split_in(part) == "train" for part in parts)
            answers += [AS_THEY_ARE] if trains or answers else [AS_THEY_ARE, NO_SPLITS]
        return NoLabels(
            f"{self.tree.shown} has {len(self.images):,} image(s) but no class folders. {' '.join(causes)}",
            *answers,
            *(flags for table in self.listings.tables if table.header for flags in table.each_as_label()),
        )
