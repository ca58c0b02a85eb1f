"""A round of labelling in words, and `label.html`, which is the audit's page with other cards."""

import collections
from collections.abc import Mapping, Sequence

from kerastrain.evaluation.labelling import Progress
from kerastrain.reports import page
from kerastrain.reports.audit_page import About, LabelField
from kerastrain.reports.pictures import Picture
from kerastrain.text import some

LABELS_NAME = "labels.csv"
NO_LABEL = "no_label"  # `train` leaves such a picture out, and `label` does not offer it again.
_FEW = 3  # labels of a class
_SMALL_GAIN = 0.03


def summary(labels: Sequence[str], progress: Progress | None) -> list[str]:
    """How good a model these labels give, and whether more would help."""
    if not (counts := collections.Counter(labels)):
        return ["There are no labels yet, so these are the most typical pictures of the folder."]
    notes = [f"Labels so far: {len(labels):,}, of {len(counts):,} class{'es' * (len(counts) > 1)}."]
    if thin := [repr(name) for name, count in counts.items() if count < _FEW]:
        notes.append(f"These have fewer than {_FEW} labels, which is too few to train on: {some(thin, 5)}.")
    if progress is None:
        return [*notes, "A model needs labels of two classes, on pictures of different things."]
    if accuracy := progress.accuracy:
        (low, high), count = accuracy.interval, accuracy.num_examples
        notes.append(
            f"A simple model from them has an accuracy of {accuracy.value:.0%} (95% interval {low:.0%} to "
            f"{high:.0%}), on the {count:,} that were drawn at random, each answered without its own label."
        )
    else:
        notes.append("There is no accuracy yet: it rests on pictures drawn at random, and none has a label.")
    gain, advice = progress.gain, "These are too few to tell whether more would help."
    if gain.significant and gain.value > 0:
        advice = "More labels still help."
    elif gain.interval[1] < _SMALL_GAIN:
        advice = "More labels are unlikely to help much."
    return [
        *notes,
        f"All the labels score {100 * gain.value:+.0f} points against half of them. {advice}",
    ]


def render(
    cards: Sequence[tuple[str, str, Picture]],
    classes: Sequence[str],
    earlier: Mapping[str, str],
    about: About,
    key: str,
) -> str:
    """A card is a file name, a suggestion and the picture. The `earlier` labels are saved with the new.

    The browser keeps unsaved work under `key`.
    """
    field = LabelField("^[^;]+$", "Give one class, with no ; in its name.", classes, open=True)
    settings = {
        "field": vars(field),
        "key": key,
        "dropped": NO_LABEL,
        "earlier": [[name, "", label or NO_LABEL, ""] for name, label in earlier.items()],
    }
    return page.fill("label.html", "audit.js", about=about, cards=cards, file=LABELS_NAME, settings=settings)
