"""Finding people in frames: the detectors, and the choice of where to run them."""
