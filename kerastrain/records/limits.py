"""Limits on input. They lie above real use, and keep damaged files from exhausting memory or disk."""

from kerastrain.errors import InputError

# 512 MiB of RGB: TensorFlow's JPEG decoder and Pillow both refuse more.
MAX_PIXELS = 178_956_970
MAX_FILE_BYTES = 512 << 20
MAX_RECORD_BYTES = MAX_FILE_BYTES + (1 << 20)  # an image and its label
MAX_TABLE_BYTES = 2 << 30
MAX_ARCHIVE_MEMBERS = 20_000_000
MAX_EXPANSION = 200
ALWAYS_UNPACKED_BYTES = 256 << 20


def require_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"{width} x {height} pixels, outside the limit of 1 to {MAX_PIXELS:,}")


def unpacked_limit(packed_bytes: int) -> int:
    """The most bytes that a compressed file of this size may hold."""
    return max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * packed_bytes)


def expansion_message(name: object, packed_bytes: int) -> str:
    return (
        f"{name} unpacks to more than {unpacked_limit(packed_bytes) >> 20:,} MiB, over {MAX_EXPANSION} "
        "times its size. If you trust it, unpack it yourself and give the result."
    )
