"""The training and search paths on a GPU, or small on a CPU."""
