"""Runs one command line and turns its outcome into an exit status."""

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from kerastrain import signals
from kerastrain.cli import help, parser
from kerastrain.cli.commands import COMMANDS
from kerastrain.cli.logs import logging_to
from kerastrain.cli.output import say
from kerastrain.config.logging import LoggingConfig
from kerastrain.errors import Interrupted, KerastrainError, PeerLost
from kerastrain.version import VERSION

log = logging.getLogger(__name__)

_HELP = {"--help", "-h", "-help", "--helpshort", "--helpfull"}


class _Signalled(BaseException):
    """Not an Exception, so that it passes through code that handles bad files."""


def dispatch(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name must not crash an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    with contextlib.ExitStack() as stack:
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
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except KerastrainError as error:
            log.debug("The error came from here:", exc_info=True)
            log.log(logging.WARNING if isinstance(error, Interrupted) else logging.ERROR, "%s", error)
            if isinstance(error, PeerLost):  # A normal exit would wait for the peer again.
                os._exit(error.exit_status)
            return error.exit_status
    return 0


def _run(arguments: list[str], stack: contextlib.ExitStack) -> None:
    if arguments == ["--version"]:
        return say(f"kerastrain {VERSION}")
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    if set(arguments) <= _HELP:
        return say(help.overview())
    name, rest = parser.split_command(arguments)
    if _HELP & set(rest):
        return say(help.command_help(name))
    values = parser.parse(name, rest)
    settings = LoggingConfig.pick(values)
    stack.enter_context(logging_to(settings))
    COMMANDS[name].load()({name: value for name, value in values.items() if name not in settings.values()})


def _stop(number: int, frame: Any) -> None:
    raise _Signalled(number)
