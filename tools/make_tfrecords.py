"""Converts labelled images to TFRecord shards. The same as `kerastrain convert`."""

import sys

from kerastrain.main import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
