"""This package covers the commands that send jobs to a cluster."""
