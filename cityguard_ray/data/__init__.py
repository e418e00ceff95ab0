"""This package covers crops, their labels and their cameras, from any layout to one manifest."""
