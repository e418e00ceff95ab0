"""This package covers metrics, protocols, attacks, disparities and the report."""
