"""Settings of `kerastrain cache`."""

from dataclasses import dataclass

from kerastrain.config.options import Options, option


@dataclass(frozen=True, kw_only=True)
class CacheConfig(Options):
    prune_days: float | None = option(
        None,
        "Delete what has not been used for this many days. Downloads, and what is in use, stay.",
        minimum=0,
    )
