# For `--from`, whose model it trains on: gentle rates, the early stages frozen, and anchors through
# DINOv2 and MiniLM, whose terms allow the use. benchmarks/federation holds the settings tried.
start: intel-0287
sampler: {identities: 16, images: 2, steps: 6}
augment: {erase: 0, shift: 0}
loss:
  centred: true
  imprint: true
  act: {gamma0: 0.13, scale: 20, mining: hard, divergence: relative}
  transport: {weight: 0}
  contrastive_weight: 0.5
optimizer:
  lr: 0.002
  relative: true
  weight_decay: 0
  warmup: 0.05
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
own: {epochs: 8, mix: 0.5}
