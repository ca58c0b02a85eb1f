"""The run folder, its record, its checkpoints, and what may change when it is resumed."""
