"""This package covers what makes a network a model that can be deployed: centres, whitening, heads
and scores.

Labels, pairs of tracks, a federation's totals and noised sums each give their own statistics. All
four turn them into a `Calibration` through this package.
"""
