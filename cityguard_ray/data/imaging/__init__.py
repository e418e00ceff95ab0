"""Go from image files and arrays to batches of pixels."""
