"""Settings that every command takes."""

from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.options import Options, option


@dataclass(frozen=True, kw_only=True)
class LoggingConfig(Options):
    title = "Logging"

    log_level: str = option("info", "Least level shown.", choices=("debug", "info", "warning", "error"))
    log_file: Path | None = option(None, "Also log to this file. It rotates at 5 MiB, and 10 are kept.")
