"""This package covers the parts of one training step."""
