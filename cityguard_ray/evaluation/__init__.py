"""Metrics, protocols, attacks, disparities and the report."""
