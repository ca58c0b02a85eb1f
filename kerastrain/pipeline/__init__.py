"""Shards to batches: order, decode, augment, preprocess."""
