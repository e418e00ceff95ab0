"""This package covers CO-EVO and its baselines: sites train one model, and their images stay with
them.
"""
