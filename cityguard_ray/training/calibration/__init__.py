"""Calibration gives a network the centres, whitening, heads and scores of a model.

Labels, pairs of tracks, a federation's totals and noised sums each give their own statistics. All
four turn them into a `Calibration` through this package.
"""
