# For CPUs: a ResNet-18 cut to three stages, at 64x32, with the paper's losses.
model:
  backbone: {name: resnet18, drop_stages: 1}
  height: 64
  width: 32
  stripes: 4
  pooling: mean+max
  dim: 256
sampler: {identities: 32, images: 2}
augment: {erase: 0}
loss:
  act: {enabled: false}
  transport: {weight: 0}
optimizer:
  lr: 0.001
  head_lr: 0.002
  norm_lr: 0.02
  decay: linear
  freeze: [conv1, bn1, layer1]
anchors:
  towers: {height: 112, width: 56}
  epochs: 8
  lr: 0.01
calibration: {images: 2000}
winograd: true
rounds: 12
validation: 0.1
