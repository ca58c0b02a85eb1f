"""Each command from start to end. `api` holds the public functions."""
