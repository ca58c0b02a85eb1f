"""Optional libraries, which are looked for before any work starts."""

import importlib.util

from kerastrain.errors import InputError


def require_extra(wanted_by: str, extra: str, *modules: str) -> None:
    """Refuses `wanted_by`, a flag or a file, if one of the extra's modules is missing. Imports none."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"{wanted_by} needs {', '.join(missing)}. Install it with: pip install 'kerastrain[{extra}]'"
        )
