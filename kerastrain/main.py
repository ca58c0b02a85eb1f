"""`python -m kerastrain.main`, also installed as `kerastrain`."""

import sys
from collections.abc import Sequence

from kerastrain.cli.dispatch import dispatch


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    return dispatch(sys.argv[1:] if arguments is None else arguments)


if __name__ == "__main__":
    sys.exit(main())
