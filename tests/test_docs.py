import re
import shlex
from pathlib import Path

import pytest

import kerastrain
from kerastrain.cli.help import markdown
from kerastrain.cli.parser import parse
from kerastrain.config.commands import COMMANDS
from kerastrain.config.training import TrainConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_flags_page_is_current():
    assert (ROOT / "docs/flags.md").read_text(encoding="utf-8") == markdown(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_the_flags_of_our_commands_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if section:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], target
    for name, rest in re.findall(r"^kerastrain (\w+)(.*)", text.replace("\\\n", ""), re.MULTILINE):
        known = {*COMMANDS[name].flags(), "flagfile", "recipe", "help"} if "--" in rest else set()
        for flag in re.findall(r" --(\w+)", rest):
            assert flag in known or flag.removeprefix("no") in known, flag


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_train_command_is_complete(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    runs = {}  # A run keeps the flags of the page's earlier lines.
    for rest in re.findall(r"^kerastrain train (.*)", text, re.MULTILINE):
        flags = parse("train", shlex.split(rest, comments=True))
        runs[flags["run_dir"]] = runs.get(flags["run_dir"], {}) | flags
        TrainConfig.of(runs[flags["run_dir"]])


def test_the_public_names_exist():
    assert all(getattr(kerastrain, name) for name in kerastrain.__all__)
