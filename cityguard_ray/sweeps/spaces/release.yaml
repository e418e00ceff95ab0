# Mechanism, dimension and ε for a trained model, given as `--from RUN`. The network is not trained.
settings: {epochs: 0}
release:
  mechanism: [privunit, gaussian]
  dim: [8, 16, 24, 32, 40, 48, 64, 96, 128]
  epsilon: [5, 10, 20, 35, 50, 75, 100, 200, 500, 1000]
  draws: 3
