"""`kerastrain cache`."""

from typing import Any

from rich.filesize import decimal

from kerastrain.cli.output import say, table
from kerastrain.text import some
from kerastrain.workflows import api


def run(values: dict[str, Any]) -> None:
    cache = api.cache(**values)
    if values.get("prune_days") is not None:
        say(f"Deleted {len(cache.pruned)} item(s): {decimal(sum(one.num_bytes for one in cache.pruned))}.")
    if cache.in_use:
        say(
            f"Kept what a command is using or has yet to upload: {some([x.path.name for x in cache.in_use])}."
        )
    if cache.entries:
        rows = [(x.path.name, x.kind, decimal(x.num_bytes), f"{x.idle_days:.0f}") for x in cache.entries]
        table(("Name", "Kind", "Size", "Days unused"), rows, text_columns=2)
    say(f"{cache.folder} holds {decimal(sum(one.num_bytes for one in cache.entries))}.")
    if values.get("prune_days") is None and any(one.prunable for one in cache.entries):
        say("`kerastrain cache --prune_days=30` deletes what has been unused for 30 days.")
    say("Pretrained weights are in Hugging Face's own cache; `hf cache --help` manages that.")
