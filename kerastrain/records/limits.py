"""Limits on input. They lie above real use, and keep damaged files from exhausting memory or disk."""

from pathlib import Path

from kerastrain.errors import InputError

# 512 MiB of RGB: TensorFlow's JPEG decoder and Pillow both refuse more.
MAX_PIXELS = 178_956_970
MAX_FILE_BYTES = 512 << 20
MAX_RECORD_BYTES = MAX_FILE_BYTES + (1 << 20)  # an image and its label
MAX_TABLE_BYTES = 2 << 30
MAX_ARCHIVE_MEMBERS = 20_000_000
MAX_EXPANSION = 200
ALWAYS_UNPACKED_BYTES = 256 << 20
MAX_DEPTH = 64  # of folders, and of values in JSON
_ALWAYS_HELD_CELLS, _MAX_SPARSENESS = 1_000_000, 100
SPARSE_LIMIT = f"and a table of over {_ALWAYS_HELD_CELLS:,} cells must have 1 in {_MAX_SPARSENESS} filled"


def require_depth(folders: int, source: Path) -> None:
    if folders > MAX_DEPTH:
        raise InputError(f"{source} has folders deeper than the limit of {MAX_DEPTH}. Move the images up.")


def is_too_sparse(cells: int, filled: int) -> bool:
    return cells > max(_ALWAYS_HELD_CELLS, _MAX_SPARSENESS * filled)


def require_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"{width} x {height} pixels, outside the limit of 1 to {MAX_PIXELS:,}")


class ExpansionError(InputError):
    """A file unpacks to more than the limit. `--on_error=skip` does not pass over it."""


def require_expansion(unpacked_bytes: int, path: Path, packed_bytes: int | None = None) -> None:
    """Refuses a file that unpacks to too much for its size, or for `packed_bytes` if that is given."""
    limit = max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * (packed_bytes or path.stat().st_size))
    if unpacked_bytes > limit:
        raise ExpansionError(
            f"{path.name} unpacks to more than {limit >> 20:,} MiB, over {MAX_EXPANSION} times its size. If "
            "you trust it, unpack it yourself or save it without compression."
        )
