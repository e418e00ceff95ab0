# The ten rows of CityGuard's Table 5.
recipe: paper
vary:
  - {loss.act.gamma0: [0.3, 0.4, 0.5], loss.act.alpha: [0.0], loss.act.beta: [0.0]}
  - {loss.act.gamma0: [0.3, 0.4, 0.5], loss.act.alpha: [0.2], loss.act.beta: [1.0]}
  - {loss.act.gamma0: [0.4], loss.act.alpha: [0.1, 0.3], loss.act.beta: [1.0]}
  - {loss.act.gamma0: [0.4], loss.act.alpha: [0.2], loss.act.beta: [0.5, 2.0]}
