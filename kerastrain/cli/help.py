"""`--help`, and the same facts as Markdown for docs/flags.md."""

import shutil
import textwrap
from collections.abc import Iterable

from kerastrain.config.commands import COMMANDS
from kerastrain.config.flagfile import as_text
from kerastrain.config.options import REQUIRED, Flag, Options

_SYNTAX = (
    "Write `--name=value`. Lists take commas. `--noNAME` turns a switch off, and `--name=` clears a value. "
    "`--flagfile=PATH` reads flags from a file: one on each line, with `#` comments. `--recipe=NAME` reads a "
    "packaged one. Later flags win. A default of auto is picked from the data and the hardware. A flagfile "
    "may hold the flags of several commands; each takes its own. Any other name is an error, unless "
    "`--undefok=NAME,...` lists it."
)


def overview() -> str:
    lines = [
        "kerastrain takes labelled images to a model that TensorFlow Serving can load.",
        "",
        "  kerastrain train --recipe=quickstart --run_dir=runs/demo",
        "  kerastrain train --data=PHOTOS --run_dir=runs/photos",
        "",
        "Commands (the default is train):",
        *(f"  {name:<9}{command.summary}" for name, command in COMMANDS.items()),
        "",
        "`kerastrain COMMAND --help` lists a command's main flags, and --helpfull all of them.",
    ]
    return "\n".join(lines)


def command_help(name: str, full: bool) -> str:
    command = COMMANDS[name]
    every = list(command.flags().values())
    main = [flag for flag in every if flag.group == Options.title or flag.name in command.main.split()]
    width = max(60, min(shutil.get_terminal_size().columns, 110))
    bare = f" [{command.positional.upper()} ...]" if command.positional else ""
    lines = [f"Usage: kerastrain {name}{bare} [--flag=value ...]", "", command.summary]
    for group, flags in (_grouped(every) if full else {"Main flags": main} if main else {}).items():
        lines += ["", f"{group}:"]
        for flag in flags:
            default = _default(flag)
            lines.append(f"  --{flag.name}" + (f"  ({default})" if default else ""))
            lines += textwrap.wrap(_meaning(flag), width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    lines += ["", *textwrap.wrap(_SYNTAX, width, break_on_hyphens=False)]
    if not full:
        lines += ["", f"`kerastrain {name} --helpfull` lists all {len(every)} flags."]
    return "\n".join(lines)


def markdown() -> str:
    source = "`make docs` generates this page from the settings in `kerastrain/config/`."
    asking = "`--help` shows a command's main flags, and `--helpfull` all."
    lines = ["# Flags", "", f"{source} {asking}", "", *textwrap.wrap(_SYNTAX, 120, break_on_hyphens=False)]
    first_shown: dict[tuple[Flag, ...], str] = {}
    for name, command in COMMANDS.items():
        lines += ["", f"## {name}", "", command.summary]
        shared = []
        for group, flags in _grouped(command.flags().values()).items():
            owner = first_shown.setdefault(tuple(flags), name)
            if owner != name:
                shared.append(f"{group} (see [{owner}](#{owner}))")
                continue
            lines += ["", f"| {group} | Default | Meaning |", "|---|---|---|"]
            for flag in flags:
                cells = (f"`--{flag.name}`", _default(flag), _meaning(flag))
                lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        if shared:
            lines += ["", f"Also takes: {'; '.join(shared)}."]
    return "\n".join(lines) + "\n"


def _grouped(flags: Iterable[Flag]) -> dict[str, list[Flag]]:
    groups: dict[str, list[Flag]] = {}
    for flag in flags:
        groups.setdefault(flag.group, []).append(flag)
    return groups


def _default(flag: Flag) -> str:
    if flag.default is REQUIRED:
        return "required"
    return "auto" if flag.rules.auto else as_text(flag.default)


def _meaning(flag: Flag) -> str:
    choices = f" One of: {', '.join(flag.rules.choices)}." if flag.rules.choices else ""
    return flag.rules.help + choices
