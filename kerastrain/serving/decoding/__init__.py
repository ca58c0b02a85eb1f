"""Decodes image files inside the served graph, headers included."""
