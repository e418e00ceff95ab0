"""Ways to train faster on a CPU."""
