"""The callbacks of `kerastrain train`."""
