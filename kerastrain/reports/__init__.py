"""Draws the pages: charts, pictures and templates."""
