"""These commands send jobs to a cluster."""
