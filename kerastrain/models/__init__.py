"""Networks, their table, and pretrained weights."""
