# The learning rate of the accurate recipe, on a schedule of one epoch.
recipe: accurate
settings:
  sampler: {steps: 120}
  calibration: {images: 64, release_dims: []}
  epochs: 1
  validation: 0.18
  optimizer: {lr: 0.0002, head_lr: 0.002, layer_decay: 0.85}
  loss: {contrastive_weight: 0.5}
  model: {pooling: mean, backbone.drop_stages: 4}
vary:
  - {optimizer.lr: [0.0002, 0.0001]}
parallel: 1
release: {mechanism: [privunit], epsilon: [50], draws: 1}
