"""kerastrain: labelled images to a served model."""
