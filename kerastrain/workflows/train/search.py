"""An old name, until `audit` uses `kerastrain.selection`."""

from typing import Any


def enlarged(data: Any) -> int:
    return 14 * min(max(round(4 * max(data.manifest.median_size) / 14), 7), 16)
