"""These commands read data, and make or judge models."""
