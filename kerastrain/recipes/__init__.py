"""Packaged flagfiles, chosen with `--recipe`."""
