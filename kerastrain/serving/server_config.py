"""`models.config`, which lies beside the versions and tells a server their name and place."""

import logging
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from kerastrain import storage
from kerastrain.serving.launch import container_path

log = logging.getLogger(__name__)

MODELS_CONFIG = "models.config"


def configured_name(base: Path) -> str | None:
    """Returns the name under which `models.config` serves this folder, even after the folder has moved."""
    models = _models(_read(base))
    names = [name for name, path in models if len(models) == 1 or path == _base_path(base, name)]
    return names[0] if names and names[0] else None


def write_config(base: Path, name: str) -> None:
    """Brings the file up to date, unless the user has edited it."""
    path, current, wanted = base / MODELS_CONFIG, _read(base), (name, _base_path(base, name))
    models = _models(current)
    if wanted in models:
        return
    if not current or current in [_text(*model) for model in models]:
        storage.write_text(path, _text(*wanted))
    else:
        log.warning("%s has been edited and is left as it is. It does not serve %s from here.", path, name)


def _base_path(base: Path, name: str) -> str:
    """The server takes an absolute path or `gs://`. From any other store, it gets a copy in its container."""
    address = storage.Location.of(base).address
    readable = Path(address).is_absolute() or address.startswith("gs://")
    return address.encode(errors="replace").decode() if readable else container_path(name)


def _text(name: str, base_path: str) -> str:
    config = ModelServerConfig()
    config.model_config_list.config.add(name=name, base_path=base_path, model_platform="tensorflow")
    return text_format.MessageToString(config, as_utf8=True)


def _models(text: str) -> list[tuple[str, str]]:
    try:
        config = text_format.Parse(text, ModelServerConfig())
    except text_format.ParseError:
        return []
    return [(model.name, model.base_path) for model in config.model_config_list.config]


def _read(base: Path) -> str:
    path = base / MODELS_CONFIG
    return path.read_text("utf-8", "replace") if storage.fetch(path) and path.is_file() else ""
