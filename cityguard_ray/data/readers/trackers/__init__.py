"""Read the files of detectors and trackers, with one module for each family of formats."""
