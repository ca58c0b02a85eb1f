"""Frozen, checked settings. Every field is a flag. Nothing here imports TensorFlow."""
