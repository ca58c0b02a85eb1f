"""Says how a source was read: where its labels and splits came from, and what was ignored."""

import posixpath

from kerastrain.records.listing import foreign_images
from kerastrain.records.names import split_in
from kerastrain.records.source import some
from kerastrain.sources.evidence import Evidence
from kerastrain.sources.table import Table
from kerastrain.sources.table_files import DELIMITED, LISTS

# Nobody expects these to be converted, so they are passed over without a warning.
_NOTES = (".txt", ".md", ".markdown", ".json", ".xml", ".yaml", ".yml", ".ini", ".db")


def explain(found: Evidence) -> None:
    source = found.source
    labels = [f"--label_pattern={found.config.label_pattern}"] if found.config.label_pattern else []
    if found.by_folders and found.layout.labels():
        folder, place = min(entry for entry in found.layout.places.items() if entry[1].label)
        labels.append(f"the class folders (such as {'/'.join(folder[: len(folder) - len(place.below)])})")
    labels += [f"{one.table.name} ({_columns(one.table, one.table.labels)})" for one in found.labelled]
    source.note("Labels", some(labels, 5))
    splits = [
        one.table.name
        + ("" if (column := one.table.split) is None else f" ({_columns(one.table, [column])})")
        for one in found.listings
        if any(entry.item.split for entry in one.entries)
    ]
    by_path = "the folders" if found.layout.has_splits else found.path_splits
    source.note("Splits", some(filter(None, [by_path, *splits]), 5) or "none in the source")
    if groups := [
        f"{o.table.name} ({_columns(o.table, [c])})"
        for o in found.listings
        if (c := o.table.group) is not None
    ]:
        source.note("Groups", some(groups))
    for reason, names in found.ignored.items():
        if names:
            source.note("Ignored", f"{some(names)} ({reason})")
    given = {*found.splits.values(), *(place.split for place in found.layout.places.values())}
    for name in found.unread():
        if name.lower().endswith(DELIMITED + LISTS) and split_in(posixpath.basename(name)) not in (
            None,
            "train",
            *given,
        ):
            source.warn(f"{name} is named after a split, but we find none of these images in it.")
    strays = [
        n
        for n in found.ignored["not images"] + found.ignored["too many to be tables"]
        if "." in posixpath.basename(n) and not n.lower().endswith(_NOTES)
    ]
    if strays:
        kind = f" {foreign_images(strays)}".rstrip()
        source.warn(f"Passed over {len(strays):,} file(s) that are not images, such as {strays[0]}.{kind}")


def _columns(table: Table, columns: list[int]) -> str:
    if len(columns) > 1 and table.reader:
        return "columns " + some(map(table.flag_value, columns), 8)
    return "column " + table.flag_value(columns[0]) if len(columns) == 1 else "a column for each class"
