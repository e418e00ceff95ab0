"""This package covers the steps that fit a model to a site, and the check that decides on each."""
