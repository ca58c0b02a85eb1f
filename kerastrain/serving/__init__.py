"""SavedModel signatures, their export, and the check before publishing."""
