"""Matches a data set's classes to a model's by name, since their numbers need not agree."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from kerastrain.errors import InputError, suggest
from kerastrain.tasks import Targets
from kerastrain.text import some

log = logging.getLogger(__name__)

UNKNOWN = -1


def match_outputs(data: Targets, counts: Sequence[int], model: Targets, *, skip_unknown: bool) -> np.ndarray:
    """For each of the data's classes, tags or targets, its number among the model's, or `UNKNOWN`."""
    if (numbers := model.numbers_for(data)) is not None:
        return numbers
    if data.task != model.task:
        raise InputError(f"--task={data.task}, but this is a {model.task} model. Drop the flag.")
    uses = Counter(map(_plain, model.classes))
    exact = {name: label for label, name in enumerate(model.classes)}
    loose = {_plain(name): label for name, label in exact.items() if uses[_plain(name)] == 1}
    labels = np.array([exact.get(name, loose.get(_plain(name), UNKNOWN)) for name in data.classes])
    if model.label_form == "numbers" and len(model.classes) == 1 and labels.tolist() == [UNKNOWN]:
        log.warning("Taking the data's %r for the model's %r.", *data.classes, *model.classes)
        return np.zeros(1, np.int64)
    lacking = np.flatnonzero(labels == UNKNOWN).tolist()
    unknown = {data.classes[row]: counts[row] for row in lacking if counts[row]}
    if not unknown:
        return labels
    (noun, nouns), others = model.nouns, len(unknown) < np.count_nonzero(counts)
    problem = f"{sum(unknown.values()):,} image(s) have a {noun} that the model lacks: {_quoted(unknown)}."
    if not (skip_unknown and others):
        fix = f"Name the data's {nouns} alike" + ", or add --unknown_classes=skip" * bool(others)
        hint = suggest(next(iter(unknown)), model.classes)
        raise InputError(f"--data: {problem}{hint} The model's {nouns} are {_quoted(model.classes)}. {fix}.")
    log.warning("%s Those %s are left out.", problem, nouns)
    return labels


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _quoted(names: Iterable[str]) -> str:
    return some([repr(name) for name in names], 8)
