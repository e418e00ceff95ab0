"""Find people in frames, and choose where to run the detectors."""
