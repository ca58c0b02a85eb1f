"""How a new version's answers differ from those of the version that it replaces."""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.inference.predictor import Predictor
from kerastrain.serving import versions
from kerastrain.serving.description import Description
from kerastrain.tasks import Task
from kerastrain.text import some

log = logging.getLogger(__name__)

_SHOWN = 8


class LosesAnswers(InputError):
    """The new version lacks a class that clients get today, or has another task."""


@contextlib.contextmanager
def replacing(paths: Iterable[Path], new: Predictor, *, force: bool) -> Iterator[None]:
    """Surrounds the publishing of `new` at `paths`: refuses a loss before, and says what changed after.

    A server that watches the folder switches to a higher version, whatever that holds.
    """
    changed: dict[tuple[int, str], list[Path]] = {}  # The formats of one export mostly change alike.
    for path in paths:
        old_path, old = _predecessor(path)
        if old is None or not (words := "; it ".join(_differences(old, new))):
            continue
        loses = old.task.name != new.task.name or not {*old.task.classes} <= {*new.task.classes}
        if loses and not force:
            raise LosesAnswers(
                f"Nothing was published, since the new version would replace {old_path}, and it {words}. "
                "Repeat the command with --force to publish anyway, or give another --export_dir."
            )
        level = logging.WARNING if loses or _moved_cuts(old.task, new.task) else logging.INFO
        said = f"Compared with version {old_path.name}, version {path.name} {words}."
        changed.setdefault((level, said), []).append(path)
    yield
    for (level, said), places in changed.items():
        withdrawn = places[0].name + versions.WITHDRAWN
        log.log(level, "%s To go back, rename %s to %s.", said, some([f"{x}" for x in places]), withdrawn)


def _predecessor(path: Path) -> tuple[Path, Description | None]:
    """Returns what a version at `path` would replace: the highest of ours, if `path` is higher still."""
    found = versions.list_versions(path.parent)
    if int(path.name) > max(found, default=0):
        for number in sorted(found, reverse=True):
            with contextlib.suppress(InputError):  # It is damaged, or somebody else's.
                return found[number], Description.read(found[number])
    return path, None


def _differences(old: Description, new: Predictor) -> list[str]:
    """Returns phrases that each follow "it"."""
    if old.task.name != new.task.name:
        return [f"is {new.task.name}, not {old.task.name}"]
    before, after = ({name: n for n, name in enumerate(x.task.classes)} for x in (old, new))
    was, now = (x.preprocessing.values() | {"pixel_range": x.pixel_range} for x in (old, new))
    listed = {
        "no longer knows": [repr(name) for name in before if name not in after],
        "adds": [repr(name) for name in after if name not in before],
        "gives another number to": [repr(name) for name, n in after.items() if before.get(name, n) != n],
        "moves the threshold for": _moved_cuts(old.task, new.task),
        "prepares images with another": [name for name in now if was[name] != now[name]],
    }
    return [f"{verb} {some(items, _SHOWN)}" for verb, items in listed.items() if items]


def _moved_cuts(old: Task, new: Task) -> list[str]:
    before, after = old.decision.cuts, new.decision.cuts
    return [
        f"{name} from {_spelt(before.get(name))} to {_spelt(after.get(name))}"
        for name in before | after
        if not math.isclose(before.get(name, -1), after.get(name, -1), rel_tol=1e-5)
    ]


def _spelt(cut: float | None) -> str:
    return "none" if cut is None else f"{cut:.6g}"
