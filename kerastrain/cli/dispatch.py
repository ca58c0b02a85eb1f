"""Runs one command line and turns its outcome into an exit status."""

import contextlib
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kerastrain import signals, storage
from kerastrain.cli import help, parser
from kerastrain.cli.logs import logging_to
from kerastrain.cli.output import say
from kerastrain.config.commands import COMMANDS, DEFAULT_COMMAND
from kerastrain.config.logging import LoggingConfig
from kerastrain.errors import InputError, Interrupted, KerastrainError, PeerLost
from kerastrain.version import VERSION

log = logging.getLogger(__name__)

_HELP = {"--help", "-h", "--helpfull"}


class _Signalled(BaseException):
    """Not an Exception, so that it passes through code that handles bad files."""


def dispatch(arguments: Sequence[str]) -> int:
    with _standard_streams(), contextlib.ExitStack() as stack:
        stack.enter_context(logging_to(LoggingConfig()))
        stack.enter_context(signals.handled_by(_stop))
        try:
            _run(list(arguments), stack)
        except _Signalled as stop:
            log.warning("Stopped by %s. Repeat the command to go on.", signal.Signals(stop.args[0]).name)
            return 128 + stop.args[0]
        except KeyboardInterrupt:
            log.warning("Stopped without saving. Repeat the command to go on from the last checkpoint.")
            return 128 + signal.SIGINT
        except BrokenPipeError:  # as in `kerastrain models | head`
            return 1
        except OSError as error:  # from a place that did not expect it, such as a temporary file
            if error.errno not in storage.DISK_FULL:
                raise
            log.debug("The error came from here:", exc_info=True)
            log.error(
                "Cannot write %s: the disk is full (%s). Free some space and repeat the command.",
                error.filename or "a file (TMPDIR names the folder for temporary ones)",
                error.strerror,
            )
            return 1
        except KerastrainError as error:
            log.debug("The error came from here:", exc_info=True)
            log.log(logging.WARNING if isinstance(error, Interrupted) else logging.ERROR, "%s", error)
            if isinstance(error, PeerLost):  # A normal exit would wait for the peer again.
                os._exit(error.exit_status)
            return error.exit_status
    return 0


@contextlib.contextmanager
def _standard_streams() -> Iterator[None]:
    """Keeps a stream that is closed, full or ASCII from causing a traceback, at exit too."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115 (it stays open)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    yield
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(arguments: list[str], stack: contextlib.ExitStack) -> None:
    if arguments == ["--version"]:
        return say(f"kerastrain {VERSION}")
    full = "--helpfull" in arguments
    if set(arguments) <= _HELP:
        return say(
            f"{help.overview()}\n\n{help.command_help(DEFAULT_COMMAND, full)}" if full else help.overview()
        )
    name, rest = parser.split_command(arguments)
    if _HELP & set(rest):
        return say(help.command_help(name, full))
    values = parser.parse(name, rest)
    if name == "train" and "run_dir" not in values:  # Python picks one, but a repeated command must resume.
        raise InputError("--run_dir is required. Name a folder for the run, such as runs/first.")
    settings = LoggingConfig.pick(values)
    stack.enter_context(logging_to(settings))
    module = importlib.import_module(f"kerastrain.cli.{COMMANDS[name].module}")
    module.run({name: value for name, value in values.items() if name not in settings.values()})


def _stop(number: int, frame: Any) -> None:
    raise _Signalled(number)
