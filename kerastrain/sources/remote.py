"""Downloads what the readers need of a source that is in an object store."""

from pathlib import Path

from kerastrain import storage
from kerastrain.config.data import ConversionConfig
from kerastrain.config.options import require_path
from kerastrain.records.source import USUAL_LISTS
from kerastrain.sources.archive import is_archive


def fetch_source(flag: str, path: Path, conversion: ConversionConfig) -> None:
    for named in filter(None, (conversion.exclude, conversion.relabel, conversion.source.image_dir)):
        storage.fetch(named)
    require_path(flag, path)
    if not (storage.is_remote(path) and path.is_file()) or is_archive(path):
        return
    if conversion.source.image_dir or path.suffix.lower() == ".npz":
        beside = [path.with_name(name) for name in USUAL_LISTS]
    else:  # A table's images, or the other half of an IDX pair, lie around it.
        beside = [path.parent]
        if storage.is_remote(path.parents[1]):
            beside.append(path.parents[1] / "images")
    for place in beside:
        storage.fetch(place)
