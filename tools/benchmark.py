"""Runs kerastrain and its peers side by side. docs/performance.md has the method."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from benchmarks.suite import main

    main()
