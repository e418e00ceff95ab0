"""Crops, their labels and their cameras, from any layout to one manifest."""
