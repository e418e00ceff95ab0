# The default: fine-tune Intel's person matcher, all but its stem and first stage.
start: intel-0287
sampler: {identities: 32, images: 2, similar: 4}
augment: {zoom: 0.1, jitter: 0.15, erase: 0.4}
loss:
  centred: true
  imprint: true
  act: {gamma0: 0.13, scale: 20, mining: hard, divergence: relative}
  transport: {weight: 1}
  contrastive_weight: 0.5
optimizer:
  lr: 0.002
  relative: true
  weight_decay: 0
  warmup: 0.05
  decay: linear
  freeze: [conv1, bn1, layer1]
calibration: {images: 4000, per_camera: true, whitening: 0.2}
blend: 0.8
epochs: 22
validation: 0.08
validate_every: 2
