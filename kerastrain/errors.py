"""The errors that users see as one message, without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable
from pathlib import Path


class KerastrainError(Exception):
    """A failure that we can explain, such as a full disk or a diverged run."""

    exit_status = 1


class InputError(KerastrainError, ValueError):
    """Bad flags or input. The message names the file or flag, the cause and the fix."""

    exit_status = 2


class Interrupted(KerastrainError):
    """A signal stopped the run after it saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


class PeerLost(KerastrainError):
    """Another worker died or stopped answering."""


def newer_format(path: Path, version: int, known: int) -> InputError:
    return InputError(
        f"{path} has format version {version}, and this kerastrain reads up to {known}. Upgrade kerastrain."
    )


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Returns ' Did you mean X?' for the nearest known word, or '' when none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{nearest[0]}?" if nearest else ""


def require_extra(wanted_by: str, extra: str, *modules: str) -> None:
    """Refuses `wanted_by`, a flag or a file, if one of the extra's modules is missing. Imports none."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"{wanted_by} needs {', '.join(missing)}. Install it with: pip install 'kerastrain[{extra}]'"
        )
