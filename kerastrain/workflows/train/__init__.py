"""`train`: plan the run, fit the network, then evaluate and export it."""
