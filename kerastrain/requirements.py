"""Compares the installed packages with what their own metadata asks for."""

import importlib.metadata
import re

from packaging.requirements import Requirement
from packaging.version import Version


def installed(package: str) -> Version | None:
    try:
        return Version(importlib.metadata.version(package))
    except importlib.metadata.PackageNotFoundError:
        return None


def why_unmet(*packages: str) -> str | None:
    """Names what these packages need and lack, with the command that mends it. Extras do not count."""
    unmet = [need for package in packages for need in _unmet(package)]
    broken = [need for need in unmet if not need.marker or need.marker.evaluate({"extra": ""})]
    found = ", ".join(f"{need.name} is {installed(need.name) or 'missing'}" for need in broken)
    arguments = " ".join(f"'{need.name}{need.specifier}'" for need in broken)
    return f"{found}. Run: pip install {arguments}" if broken else None


def missing_extras() -> set[str]:
    markers = (str(need.marker) for need in _unmet("kerastrain"))
    return {extra for marker in markers for extra in re.findall(r'extra == "(\w+)"', marker)}


def _unmet(package: str) -> list[Requirement]:
    lines = importlib.metadata.requires(package) if installed(package) else None
    return [need for need in map(Requirement, lines or ()) if not _is_met(need)]


def _is_met(need: Requirement) -> bool:
    version = installed(need.name)
    return version is not None and need.specifier.contains(version, prereleases=True)
