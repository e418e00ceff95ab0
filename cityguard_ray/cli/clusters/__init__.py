"""The commands that send jobs to a cluster."""
