"""A training run: its Ray Train job, its folder and its logs."""
