# A small space to copy and edit. docs/sweeps.md explains the keys.
vary:
  loss.act.gamma0: {low: 0.05, high: 0.4}
  loss.transport.weight: {low: 0.1, high: 3, log: true}
trials: 4
release:
  mechanism: [privunit]
  epsilon: [20, 50, 100]
