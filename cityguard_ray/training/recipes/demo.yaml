# About a minute of training on the synthetic city.
recipe: cpu
model:
  height: 64
  width: 32
  stripes: 4
  dim: 256
  camera_attention: {enabled: true}
augment: {zoom: 0, jitter: 0.1, erase: 0.2}
loss:
  act: {gamma0: 0.15}
  transport: {weight: 0.1}
  contrastive_weight: 2
calibration: {release_dims: [16, 32, 64], release_steps: 60}
epochs: 5
validation: 0.1
validate_every: 1
