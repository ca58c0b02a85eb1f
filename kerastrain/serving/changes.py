"""How a new version's answers differ from those of the version that it replaces."""

import contextlib
import logging
import math
from dataclasses import dataclass
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.serving import versions
from kerastrain.serving.description import Description
from kerastrain.tasks import Task
from kerastrain.text import some

log = logging.getLogger(__name__)

_SHOWN = 8


class LosesAnswers(InputError):
    """The new version lacks a class that clients get today, or has another task."""


@dataclass(frozen=True)
class Replacement:
    """A server that watches the folder switches to a higher version, whatever that holds."""

    old_path: Path
    new_path: Path
    old: Task
    new: Task

    @classmethod
    def find(cls, path: Path, task: Task) -> "Replacement | None":
        """Returns what a version at `path` would replace: the highest of ours, if `path` is higher still."""
        found = versions.list_versions(path.parent)
        if int(path.name) > max(found, default=0):
            for number in sorted(found, reverse=True):
                with contextlib.suppress(InputError):  # It is damaged, or somebody else's.
                    return cls(found[number], path, Description.read(found[number]).task, task)
        return None

    @property
    def lost(self) -> list[str]:
        return sorted(set(self.old.classes) - set(self.new.classes))

    @property
    def breaks_clients(self) -> bool:
        return bool(self.lost) or self.old.name != self.new.name

    @property
    def moved_cuts(self) -> list[tuple[str, float | None, float | None]]:
        """What each threshold that differs is for, with its old and its new value."""
        old, new = self.old.decision.cuts, self.new.decision.cuts
        return [
            (name, old.get(name), new.get(name))
            for name in old | new
            if not math.isclose(old.get(name, -1), new.get(name, -1), rel_tol=1e-6)
        ]

    def require_harmless(self) -> None:
        if self.breaks_clients:
            raise LosesAnswers(
                f"Nothing was published, since the new version would replace {self.old_path}, and it "
                f"{'; it '.join(self._phrases())}. "
                "Repeat the command with --force to publish anyway, or give another --export_dir."
            )

    def announce(self) -> None:
        """Logs what has changed, if anything has, and how to go back."""
        if phrases := self._phrases():
            path = self.new_path
            log.log(
                logging.WARNING if self.breaks_clients or self.moved_cuts else logging.INFO,
                "%s",
                f"Compared with {self.old_path}, version {path.name} {'; it '.join(phrases)}. "
                f"To go back, rename {path} to {path.name}{versions.WITHDRAWN}.",
            )

    def _phrases(self) -> list[str]:
        before = {name: number for number, name in enumerate(self.old.classes)}
        renumbered = [name for n, name in enumerate(self.new.classes) if before.get(name, n) != n]
        cuts = [f"{name} from {_spelt(old)} to {_spelt(new)}" for name, old, new in self.moved_cuts]
        listed = {
            "no longer knows": [repr(name) for name in self.lost],
            "adds": [repr(name) for name in self.new.classes if name not in before],
            "gives another number to": [repr(name) for name in renumbered],
            "moves the threshold for": cuts,
        }
        task = [f"is {self.new.name}, not {self.old.name}"] if self.old.name != self.new.name else []
        return task + [f"{verb} {some(items, _SHOWN)}" for verb, items in listed.items() if items]


def _spelt(cut: float | None) -> str:
    return "none" if cut is None else f"{cut:.6g}"
