"""The commands behind the figures in README.md. Run each as `python -m benchmarks.NAME`."""
