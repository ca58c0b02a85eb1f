"""Turns a command line into a command and its values."""

from collections.abc import Sequence
from typing import Any

from kerastrain.config import flagfile
from kerastrain.config.commands import COMMANDS, DEFAULT_COMMAND
from kerastrain.errors import InputError, suggest


def split_command(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Finds the command's name, which may follow `--name=value` flags."""
    for index, argument in enumerate(arguments):
        if argument in COMMANDS:
            return argument, [*arguments[:index], *arguments[index + 1 :]]
        if not argument.startswith("-") and index == 0:
            hint = suggest(argument, [*COMMANDS, "--help"]) or f" The commands are {', '.join(COMMANDS)}."
            raise InputError(f"Unknown command {argument!r}.{hint}")
        if "=" not in argument:
            break
    return DEFAULT_COMMAND, list(arguments)


def parse(name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Returns the values that were given, typed, by flag name."""
    command = COMMANDS[name]
    values, bare = flagfile.parse(arguments, command.flags())
    if bare and not command.positional:
        raise InputError(
            f"`{name}` does not know what {bare[0]!r} is for. Write --name=value, and quote a value that "
            "has spaces."
        )
    if bare:
        values[command.positional] = (*values.get(command.positional, ()), *bare)
    return values
