"""Matches a data set's classes to a model's by name, since their numbers need not agree."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from kerastrain.errors import InputError, suggest
from kerastrain.tasks import Targets, Task
from kerastrain.text import some

log = logging.getLogger(__name__)

UNKNOWN = -1
_NAMES_SHOWN = 8


def match_outputs(data: Task, counts: Sequence[int], model: Task, *, skip_unknown: bool) -> np.ndarray:
    """For each of the data's classes, tags or targets, its number among the model's, or `UNKNOWN`."""
    if data.name != model.name:
        raise InputError(f"--task={data.name}, but this is a {model.name} model. Drop the flag.")
    if model.targets.takes_any_name and len(data.classes) == 1:
        if _plain(data.classes[0]) != _plain(model.classes[0]):
            log.warning("Taking the data's %r for the model's %r.", *data.classes, *model.classes)
        return np.zeros(1, np.int64)
    return match_classes(
        data.classes, counts, model.classes, skip_unknown=skip_unknown, nouns=model.targets.nouns
    )


def match_classes(
    names: Sequence[str],
    counts: Sequence[int],
    known: Sequence[str],
    *,
    skip_unknown: bool,
    nouns: tuple[str, str] = Targets.nouns,
) -> np.ndarray:
    """For each of the data's `names`, its number among the model's `known` ones, or `UNKNOWN`."""
    exact = {name: label for label, name in enumerate(known)}
    loose = defaultdict(list)
    for label, name in enumerate(known):
        loose[_plain(name)].append(label)
    labels = []
    for name in names:
        alike = loose[_plain(name)]
        labels.append(exact.get(name, alike[0] if len(alike) == 1 else UNKNOWN))

    present = [
        (name, label, count) for name, label, count in zip(names, labels, counts, strict=True) if count
    ]
    respelt = [name for name, label, _ in present if label != UNKNOWN and name not in exact]
    if respelt:
        log.info(
            "Matched %s to the model's classes, ignoring case and how accents are stored.", _quoted(respelt)
        )
    unknown = {name: count for name, label, count in present if label == UNKNOWN}
    if unknown:
        problem = (
            f"{sum(unknown.values()):,} image(s) have a {nouns[0]} that the model lacks: {_quoted(unknown)}."
        )
        if skip_unknown and len(unknown) < len(present):
            log.warning(
                "%s They are left out%s.", problem, "" if nouns == Targets.nouns else f" as {nouns[1]}"
            )
        else:
            fix = ", or add --unknown_classes=skip" if len(unknown) < len(present) else ""
            raise InputError(
                f"--data: {problem}{suggest(next(iter(unknown)), known)} The model's {nouns[1]} are "
                f"{_quoted(known)}. Name the data's {nouns[1]} alike{fix}."
            )
    return np.array(labels, np.int64)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _quoted(names: Iterable[str]) -> str:
    return some([repr(name) for name in names], _NAMES_SHOWN)
