"""Turns a command line into a command and its values. Later flags win."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kerastrain.cli.commands import COMMANDS, DEFAULT_COMMAND
from kerastrain.config import flagfile
from kerastrain.config.flagfile import Setting
from kerastrain.config.options import Flag
from kerastrain.errors import InputError, suggest


def split_command(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Finds the command's name, which may follow `--name=value` flags."""
    for index, argument in enumerate(arguments):
        if argument in COMMANDS:
            return argument, [*arguments[:index], *arguments[index + 1 :]]
        if not argument.startswith("-") and index == 0:
            hint = suggest(argument, COMMANDS) or f" The commands are {', '.join(COMMANDS)}."
            raise InputError(f"Unknown command {argument!r}.{hint}")
        if "=" not in argument:
            break
    return DEFAULT_COMMAND, list(arguments)


def parse(name: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The values that were given, typed, by flag name."""
    command = COMMANDS[name]
    flags = command.flags()
    values: dict[str, Any] = {}
    bare: list[str] = []
    for item in _items(arguments, flags):
        if isinstance(item, str):
            bare.append(item)
            continue
        for setting in flagfile.expand(item):
            if read := flagfile.read_setting(setting, flags):
                values = flagfile.layered(values, dict([read]))
            else:
                _require_shared(setting, name, list(flags))
    if bare and not command.positional:
        raise InputError(
            f"`{name}` does not know what {bare[0]!r} is for. Write --name=value, and quote a value that "
            "has spaces."
        )
    if bare:
        values[command.positional] = (*values.get(command.positional, ()), *bare)
    return values


def _items(arguments: Sequence[str], flags: Mapping[str, Flag]) -> Iterator[Setting | str]:
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        if argument == "--":
            yield from rest
            return
        if not argument.startswith("-") or argument == "-":
            yield argument
            continue
        name, equals, text = argument.lstrip("-").partition("=")
        name = name.replace("-", "_")
        takes_value = flags[name].hint is not bool if name in flags else name in ("flagfile", "recipe")
        if equals:
            yield Setting(name, text)
        elif rest and not rest[0].startswith("--") and (takes_value or rest[0].lower() in ("true", "false")):
            yield Setting(name, rest.pop(0))
        else:
            yield Setting(name, None)


def _require_shared(setting: Setting, name: str, known: Sequence[str]) -> None:
    """One flagfile may serve several commands, so it may hold the flags of others."""
    owners = [
        other
        for other, command in COMMANDS.items()
        if setting.name in (flags := command.flags()) or flagfile.read_setting(setting, flags)
    ]
    if not owners:
        raise flagfile.unknown(setting, known)
    if not setting.place:
        raise InputError(
            f"--{setting.name} is a flag of `{owners[0]}`, not of `{name}`."
            + (suggest(setting.name, known, "--") or f" `kerastrain {name} --help` lists its flags.")
        )
