"""This covers the files of detectors and trackers, one module for each family of formats."""
