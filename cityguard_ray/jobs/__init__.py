"""Run commands on a cluster, through the Ray Jobs API."""
