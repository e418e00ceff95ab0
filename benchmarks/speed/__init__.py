"""CityGuard beside torchreid: `python -m benchmarks.speed CUHK03 OUT`."""
