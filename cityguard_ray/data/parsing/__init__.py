"""Parse tables, numbers and times, as people really save them."""
