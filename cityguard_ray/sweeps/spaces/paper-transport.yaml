# The transport rows of CityGuard's Table 6.
recipe: paper
vary:
  loss.transport.epsilon: [0.001, 0.01, 0.1, 1.0]
