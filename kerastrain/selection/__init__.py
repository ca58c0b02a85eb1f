"""Chooses the model: `table` lists the candidates, `search` compares them, `settings` gives their flags."""
