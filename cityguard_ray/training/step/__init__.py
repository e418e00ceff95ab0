"""These are the parts of one training step."""
