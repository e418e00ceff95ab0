"""Fit a model to a site that has no identity labels."""
