# CityGuard's Table 10: five seeds, and Gaussian noise at each ε, with PrivUnit beside it.
recipe: paper
seeds: [0, 1, 2, 3, 4]
release:
  mechanism: [gaussian, privunit]
  epsilon: [0.5, 1, 2, 5, 10, 20, 50, 100]
