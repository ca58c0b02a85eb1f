"""Joins what the folders, the tables and a pattern claim about loose images. A conflict is a question."""

import collections
import itertools
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import foreign_images
from kerastrain.records.names import canonical, split_in
from kerastrain.records.source import Item, Label
from kerastrain.sources import words
from kerastrain.sources.claims import agreed_labels, agreed_splits, claims_of
from kerastrain.sources.classes import LabelledSource
from kerastrain.sources.finder import Missing
from kerastrain.sources.folders import INNERMOST, read_folders
from kerastrain.sources.labels import final_labels
from kerastrain.sources.listings import ImageFiles, Unused
from kerastrain.sources.survey import NoLabels, Survey
from kerastrain.sources.tree import Question, only_tables
from kerastrain.tasks import Tags
from kerastrain.text import some

_MANY_IMAGES, _MANY_SHARE = 10, 0.25  # So many images in no list are more than a few spare ones.
# Nobody expects these to be converted, so they are passed over without a warning.
_NOTES = (".txt", ".md", ".markdown", ".json", ".xml", ".yaml", ".yml", ".ini", ".db")
_GOOD = "good"  # the class of a plain folder of good parts
Labels = dict[str, Label | None]  # of the images, in the order in which they are read


def read_images(files: ImageFiles, config: SourceConfig, known: Collection[str]) -> LabelledSource:
    try:
        return _Join(Survey(files, config), known).joined()
    except Question as question:
        has_choice = config.takes_folders_as_they_are and not (config.tables or files.tree.single)
        if not has_choice or isinstance(question, NoLabels):
            raise
        source = read_images(files, replace(config, tables=("none",)), known)
        source.warn(f"Only the folders were read, for --format={config.format}. {question}")
        return source


def _has_target(label: Label | None, source: LabelledSource) -> bool:
    is_tags = isinstance(source.outputs, Tags)
    return isinstance(label, tuple) and any(value == 1 or not is_tags for _, value in label)


class _Join:
    def __init__(self, survey: Survey, known: Collection[str]) -> None:
        self._survey, self._config, self._layout = survey, survey.config, survey.layout
        self._source = LabelledSource("folders", (), (), warnings=survey.listings.warnings)
        self._claims, self._by_tables = claims_of(survey, known, self._source)
        self._by_folders = not (self._by_tables or self._config.label_pattern)
        self._listed = {image: claim for claim in reversed(self._claims) for image in claim.rows}
        self._path_splits = ""  # the part of the images' paths that gave splits

    def joined(self) -> LabelledSource:
        source, tree = self._source, self._survey.tree
        labels = self._labels()
        splits, groups = self._splits(labels), {i: g for c in self._claims for i, g in c.groups.items()}
        if self._by_tables:
            source.format = "table"
            spelling = final_labels(((labels[image], splits.get(image)) for image in labels), source)
            labels |= {image: spelling[label] for image, label in labels.items() if label in spelling}
        tested = [image for image in labels if splits.get(image) == "test"] if source.outputs else []
        if not any(_has_target(labels[image], source) for image in tested):  # A competition hides them.
            labels |= dict.fromkeys(tested)
        bad = list(self._bad_rows(labels, splits))
        labels |= dict.fromkeys(self._in_no_list(labels, splits))
        for image in {item.name for item in bad} & labels.keys():
            if labels[image] is None:
                del labels[image]
        names = list(map(self._name, labels))

        def items() -> Iterator[Item]:
            for name, (image, label) in zip(names, labels.items(), strict=True):
                yield Item(name, tree.root / image, label, splits.get(image), groups.get(image))
            yield from bad

        source.items, source.total, source.image_names = items(), len(names) + len(bad), names
        files = itertools.chain(tree.names if tree.single else tree.others, labels)
        source.paths = itertools.chain(tree.paths(files), source.paths)
        self._explain()
        return source

    def _name(self, image: str) -> str:
        """An image outside the source's folder goes by what its table calls it."""
        claim = self._listed.get(image)
        return claim.written(claim.rows[image]) if claim and Path(image).is_absolute() else image

    def _labels(self) -> Labels:
        survey, place = self._survey, self._layout.place
        if pattern := self._config.label_pattern:
            labels: Labels = {i: self._by_pattern(pattern, i) for i in survey.images or self._listed}
            if not any(labels.values()):
                raise InputError(
                    f"--label_pattern={pattern} matches no image's path, such as {some(labels, 1)}."
                )
            return labels
        if survey.tree.single and self._by_folders:
            raise Question(
                f"{survey.tree.shown} lists images but no labels. Add a column of labels, or give the folder "
                "that holds it and the class folders.",
                INNERMOST,
                *(flags for table in survey.listings.tables for flags in table.each_as_label()),
            )
        labels = agreed_labels(self._claims)
        if self._by_folders and self._config.task == "anomaly" and not survey.classes:
            return {image: None if place(image).split == "test" else _GOOD for image in survey.images}
        if self._by_folders:
            survey.require_class_folders(labels)
            self._source.warnings += self._layout.warnings
            classes = survey.plain_classes if labels else survey.classes
            in_folders = {image: name for image in survey.images if (name := place(image).label) in classes}
            return dict.fromkeys(survey.images) | labels | in_folders
        # The class folders of a split that no table touches still count, if they share a class with it.
        around = () if self._config.image_dir else survey.images
        others = [image for image in (*self._listed, *around) if image not in labels]
        touched = {place(image).split for image in labels}
        apart = {image: place(image).label for image in others if place(image).split not in touched}
        shared = not set(apart.values()).isdisjoint(labels.values())
        return labels | {image: apart.get(image) if shared else None for image in others}

    def _by_pattern(self, pattern: str, image: str) -> str | None:
        match, place = re.search(pattern, canonical(self._name(image))), self._layout.place(image)
        label = match and ("_".join(filter(None, match.groups())) if match.re.groups else match[0])
        # The folder of loose test images is no class.
        loose = not place.label and place.split in ("validation", "test") and words.is_bare_split(label or "")
        return None if loose else label or None

    def _splits(self, images: Collection[str]) -> dict[str, str]:
        splits = self._splits_in_paths(images)
        for image, (split, claim) in agreed_splits(self._claims, self._source.warn).items():
            if split == "train" and splits.get(image, "train") != "train":
                if claim.roles.split is None:  # train.csv may hold all the labels that there are.
                    continue
                if self._by_folders:
                    raise Question(
                        f"{claim.name} lists {image} for training, but its folder is for {splits[image]}.",
                        {"split_column": "none"},
                        {"format": "table"},
                        {"format": "table", **INNERMOST},
                    )
            splits[image] = split
        return splits

    def _splits_in_paths(self, images: Collection[str]) -> dict[str, str]:
        """The splits that the folders give, or else the names of all files, as in `train_7.jpg`."""
        layout, start, config = self._layout, 0, self._config
        if elsewhere := self._survey.tree.single or config.image_dir:
            start = len(posixpath.commonprefix(list(images)).rpartition("/")[0])
            layout = read_folders((image[start:] for image in images), "", config)
        splits = {image: split for image in images if (split := layout.place(image[start:]).split)}
        if splits and (not elsewhere or {"train"} < set(splits.values())):
            self._path_splits = "the folders"
            return splits
        is_chosen = config.label_pattern or config.takes_folders_as_they_are
        if is_chosen or any(map(split_in, self._survey.classes)):
            return {}
        for image in images:
            if not (split := split_in(re.split(r"[\W_\d]", posixpath.basename(image))[0])):
                return {}
            splits[image] = split
        self._path_splits = "the images' names" if {"train"} < set(splits.values()) else ""
        return splits if self._path_splits else {}

    def _in_no_list(self, labels: Labels, splits: dict[str, str]) -> list[str]:
        """Returns the labelled images that the lists of splits leave out. Asks if many are in no list."""
        claims, config, unplaced = self._claims, self._config, []
        if any("train" in claim.splits.values() for claim in claims):
            # A like table of other images, such as extra.csv, adds to the training images.
            headers = [claim.roles.table.header for claim in claims if claim.splits]
            more = [c for c in claims if c.roles.table.header in headers and splits.keys().isdisjoint(c.rows)]
            placed = splits.keys() | {image for claim in more for image in claim.labels}
            unplaced = [image for image, label in labels.items() if label is not None and image not in placed]
        named = self._survey.listings.hidden.union(*(claim.roles.table.images for claim in claims))
        unnamed = unplaced + [
            image
            for image in (labels if self._by_tables else ())
            if labels[image] is None and image not in named and splits.get(image) != "test"
            if not any(map(words.says_unlabelled, image.split("/")[:-1]))
        ]
        lists = some([claim.name for claim in claims if claim.roles.labels or claim.splits])
        chosen = config.tables or config.label_column or config.format == "table"
        if len(unnamed) >= max(_MANY_IMAGES, _MANY_SHARE * len(labels)) and not chosen:
            raise Question(
                f"{len(unnamed):,} of the {len(labels):,} images, such as {unnamed[0]}, are in no list of "
                f"{lists}. Add them, or name the lists with --tables to leave them out.",
                self._survey.without(),
                only_tables(claim.name for claim in claims if "train" not in claim.splits.values()),
            )
        if unplaced:
            self._source.warn(
                f"{len(unplaced):,} image(s), such as {unplaced[0]}, are in none of the splits of {lists}, "
                "and count as having no label."
            )
        return unplaced

    def _bad_rows(self, labels: Labels, splits: dict[str, str]) -> Iterator[Item]:
        for claim in self._claims:
            faults, table = dict(claim.faults), claim.roles.table
            for image, label in claim.labels.items():
                if label == "" and labels.get(image) is None and splits.get(image) != "test":
                    faults[claim.rows[image]] = InputError("the row has no label")
            items = [claim.bad_item(row, faults[row]) for row in sorted(faults)]
            # A few deleted images do no harm to a list, but a split that is mostly lost would be trained on.
            is_list = self._by_folders and all(self._layout.place(image).label for image in claim.labels)
            are_few = 2 * len(faults) <= len(table) or not claim.splits
            only_missing = bool(faults) and all(isinstance(fault, Missing) for fault in faults.values())
            if only_missing and are_few and (is_list or not claim.roles.labels):
                first = items[0]
                self._source.warn(
                    f"Passed over {len(items):,} row(s), such as {first.name}: {first.content!s}."
                )
            else:
                yield from items

    def _explain(self) -> None:
        """Says where the labels, splits and groups came from, and what was ignored."""
        source, config, layout, claims = self._source, self._config, self._layout, self._claims
        labels = [f"--label_pattern={config.label_pattern}"] if config.label_pattern else []
        if self._by_folders and (folders := [path for path, place in layout.places.items() if place.label]):
            labels.append(f"the class folders (such as {layout.class_folder(min(folders))})")
        source.note("Labels", some(labels + [c.origin(*c.roles.labels) for c in claims if c.roles.labels], 5))
        splits = [self._path_splits, *(claim.origin(claim.roles.split) for claim in claims if claim.splits)]
        source.note("Splits", some(list(filter(None, splits)), 5) or "none in the source")
        if groups := [claim.origin(claim.roles.group) for claim in claims if claim.groups]:
            how = "; each stays in one split, unless --group_column=none" * (not config.group_column)
            source.note("Groups", some(groups) + how)
        listings, used = self._survey.listings, {claim.name for claim in claims}
        unused = collections.defaultdict(list, listings.unused)
        unused[Unused.SILENT] += [table.name for table in listings.tables if table.name not in used]
        unused[Unused.MASKS] = [] if config.takes_folders_as_they_are else sorted(self._survey.files.masks)
        for reason, names in unused.items():
            if names:
                source.note("Ignored", f"{some(names)} ({reason.value})")
        given = {
            None,
            "train",
            *(place.split for place in layout.places.values()),
            *map(words.table_split, used),
        }
        for table in listings.unrelated:
            if words.table_split(table.name) not in given:
                source.warn(f"{table.name} is named after a split, but we find none of these images in it.")
        if strays := [n for n in unused[Unused.OTHER_KIND] if Path(n).suffix.lower() not in ("", *_NOTES)]:
            kind = f" {foreign_images(strays)}".rstrip()
            source.warn(
                f"Passed over {len(strays):,} file(s) that are not images, such as {strays[0]}.{kind}"
            )
