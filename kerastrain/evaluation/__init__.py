"""Scores a `Predictor` on a data set, audits a data set, and writes the results as files and pages."""
