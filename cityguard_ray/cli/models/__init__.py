"""This package covers the commands that read data, and make or judge models."""
