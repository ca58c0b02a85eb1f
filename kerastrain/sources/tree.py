"""The files that the user pointed at."""

from kerastrain.records.source import Tree

__all__ = ["Tree"]
