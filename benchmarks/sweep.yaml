# The cpu recipe at a quarter of its pixels and a short schedule, so that one core is enough.
recipe: cpu
settings:
  model: {height: 64, width: 32, stripes: 4, fusion: false}
  loss: {act.gamma0: 0.15, transport.weight: 0, contrastive_weight: 2} # The first trial.
  sampler: {steps: 24}
  calibration: {images: 1000, release_steps: 0}
  epochs: 9
  validation: 0.15
vary:
  loss.act.gamma0: {low: 0.02, high: 0.4}
  loss.transport.weight: {low: 0.1, high: 4, log: true}
  loss.contrastive_weight: {low: 0, high: 4}
  model.fusion: [false, true]
trials: 20
parallel: 1
release: {mechanism: [privunit], epsilon: [20, 50, 100], dim: [16, 48], draws: 1}
