# The settings of `adapt`, by its check without labels. Give the model to adapt as `--from`.
job: adapt
vary:
  whitening: {low: 0.05, high: 0.6}
  self_training.lr: {low: 0.0005, high: 0.005, log: true}
  self_training.blend: {low: 0.2, high: 1}
trials: 8
