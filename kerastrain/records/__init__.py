"""Converts sources of labelled images to TFRecord shards and a manifest."""
