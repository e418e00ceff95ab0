"""This package covers commands that run on a cluster, through the Ray Jobs API."""
