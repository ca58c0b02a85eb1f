"""`kerastrain models`: lists the networks."""

from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.config.model import MODELS


def run(values: dict[str, Any]) -> None:
    table(
        ("Model", "What it is", "Usual size", "Least size"),
        [(facts.name, facts.summary, facts.image_size, facts.least_image_size) for facts in MODELS.values()],
        text_columns=2,
    )
    say()
    say("Choose one with --model=NAME, or your own with --model=package.module:function.")
    say("With a few thousand photos, start from trained weights: --pretrained=facebook/dinov2-small")
