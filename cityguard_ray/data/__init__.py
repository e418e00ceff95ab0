"""Read crops, their labels and their cameras from any layout into one manifest."""
