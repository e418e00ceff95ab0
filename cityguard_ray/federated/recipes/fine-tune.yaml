# For `--from`, whose model it trains on: gentle rates, the early stages frozen, and anchors through
# DINOv2 and MiniLM, whose terms allow the use. benchmarks/federation holds the settings tried.
sampler: {identities: 16, images: 2, steps: 6}
augment: {erase: 0, shift: 0}
loss:
  act: {enabled: false}
  transport: {weight: 0}
  contrastive_weight: 1
optimizer:
  lr: 0.001
  norm_lr: 0.004
  weight_decay: 0
  decay: linear
  freeze: [conv1, bn1, layer1]
frozen_statistics: true
anchors:
  towers: {kind: stand-in, height: 112, width: 56}
  epochs: 8
  lr: 0.01
  weight: 0.25
calibration: {images: 2000}
rounds: 8
blend: 0.5
validation: 0.2
validate_every: 4
own: {epochs: 8}
