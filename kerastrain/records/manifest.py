"""`manifest.json`: what a data set folder holds. It is written last, so it marks a whole data set."""

from dataclasses import dataclass

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Shard:
    file: str
    num_examples: int
    num_bytes: int
    sha256: str


@dataclass(frozen=True)
class Split:
    num_examples: int
    class_counts: tuple[int, ...]
    shards: tuple[Shard, ...]


@dataclass(frozen=True)
class Manifest:
    classes: tuple[str, ...]
    splits: dict[str, Split]  # only splits that have examples
    channels: int  # 1 when every image is grey, else 3
    mean: tuple[float, ...]  # per channel, on 0..1, of the training split
    std: tuple[float, ...]
    median_size: tuple[int, int]  # height, width
    raw_shape: tuple[int, int, int] | None  # set when every record is `raw` with this one shape
