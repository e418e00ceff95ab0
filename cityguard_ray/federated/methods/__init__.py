"""This package covers what a federated method changes in a site's training."""
