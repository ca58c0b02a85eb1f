"""Reads each source format, and works out the labels and splits that folders and tables give."""
