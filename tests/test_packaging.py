"""What is installed. `make test-fresh` builds the wheel and tries it."""

import configparser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def requirements(text):
    found = (Requirement(line) for line in text.splitlines() if line and not line.startswith("#"))
    return {canonicalize_name(one.name): one.specifier for one in found}


def test_every_requirement_is_pinned_within_its_bounds():
    pins = requirements((ROOT / "constraints.txt").read_text())
    needs = requirements(SETUP["options"]["install_requires"] + SETUP["options.extras_require"]["dev"])
    assert [name for name in needs if name not in pins] == []
    for name, bounds in needs.items():
        [pin] = pins[name]
        assert pin.operator == "==" and pin.version in bounds, name


def test_every_file_of_the_package_goes_into_the_wheel():
    patterns = ["*.py", *SETUP["options.package_data"]["*"].split(", ")]
    packages = [marker.parent for marker in (ROOT / "kerastrain").rglob("__init__.py")]
    packed = {file for package in packages for pattern in patterns for file in package.glob(pattern)}
    files = {file for file in (ROOT / "kerastrain").rglob("[!.]*.*") if "__pycache__" not in file.parts}
    assert files - packed == set()
