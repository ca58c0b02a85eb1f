"""`models.config` and `batching.config`, which lie beside the versions."""

import logging
import re
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from kerastrain import storage

log = logging.getLogger(__name__)

MODELS_CONFIG = "models.config"
BATCHING_CONFIG = "batching.config"
_LARGEST_REQUEST, _LARGEST_RUN = 1024, 32  # in images; the server splits a request into runs


def configured_name(base: Path) -> str | None:
    """The name under which `models.config` serves this folder, even after the folder has moved."""
    models = _read_models(base)
    names = [
        name for name, path in models if len(models) == 1 or Path(path) == Path(storage.with_urls(str(base)))
    ]
    return names[0] if names and names[0] else None


def write_configs(base: Path, name: str, fixed_batch: int | None) -> None:
    """Brings both files up to date, but leaves alone one that the user has edited."""
    base_path = storage.with_urls(str(base)).encode(errors="replace").decode()
    path, wanted = base / MODELS_CONFIG, _models_config(name, base_path)
    current, models = _read(path), _read_models(base)
    if current is None or current in [_models_config(*model) for model in models]:
        if current != wanted:
            storage.write_text(path, wanted)
    elif (name, base_path) not in models:
        log.warning("%s has been edited and is left as it is. It does not serve %s from here.", path, name)

    # A request above the largest batch is refused, and so would the fixed batch's warm-up be.
    path = base / BATCHING_CONFIG
    current = _read(path) or ""
    sizes = [int(size) for size in re.findall(r"max_\w*batch_size\W+value: *(\d+)", current)]
    run = max(_LARGEST_RUN, fixed_batch or 0)
    if not current or (sizes and current in (_batching_config(sizes[-1]), _batching_config(sizes[0], None))):
        if current != (wanted := _batching_config(max([run, *sizes[-1:]]))):
            storage.write_text(path, wanted)
    elif sizes and sizes[0] < (fixed_batch or 0):
        log.warning("Raise max_batch_size in %s to %s, or this version will not load.", path, fixed_batch)


def _models_config(name: str, base_path: str) -> str:
    config = ModelServerConfig()
    config.model_config_list.config.add(name=name, base_path=base_path, model_platform="tensorflow")
    return text_format.MessageToString(config, as_utf8=True)


def _batching_config(run: int, request: int | None = _LARGEST_REQUEST) -> str:
    """Without `request`, this is the file of release 0.1, which split nothing."""
    # tensorflow-serving-api does not include this message.
    values: dict[str, int | str] = {
        "max_batch_size": max(run, request or 0),
        "batch_timeout_micros": 2000,
        "num_batch_threads": 4,
        "max_enqueued_batches": 64,
    }
    if request:
        values |= {"enable_large_batch_splitting": "true", "max_execution_batch_size": run}
    return "".join(f"{key} {{ value: {value} }}\n" for key, value in values.items())


def _read_models(base: Path) -> list[tuple[str, str]]:
    try:
        config = text_format.Parse(_read(base / MODELS_CONFIG) or "", ModelServerConfig())
    except text_format.ParseError:
        return []
    return [(model.name, model.base_path) for model in config.model_config_list.config]


def _read(path: Path) -> str | None:
    return (
        path.read_text(encoding="utf-8", errors="replace") if storage.fetch(path) and path.is_file() else None
    )
