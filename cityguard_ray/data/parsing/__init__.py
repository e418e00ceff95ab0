"""This package covers tables, numbers and times, as people really save them."""
