"""The commands that read data, and make or judge models."""
