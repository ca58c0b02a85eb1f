"""Sources of labelled images to TFRecord shards and a manifest."""
