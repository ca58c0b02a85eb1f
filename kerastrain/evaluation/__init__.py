"""Metrics and the report, given a function that predicts."""
