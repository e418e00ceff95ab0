"""This package covers the training loop, its recipes, and the Ray Train job around it."""
