# For a CPU: a ResNet-18 cut to three stages, at 128x64.
model:
  backbone: {name: resnet18, drop_stages: 1}
  height: 128
  width: 64
  stripes: 8
  pooling: mean+max
  dim: 512
  fusion: true
sampler: {identities: 32, images: 2, similar: 4}
augment: {zoom: 0.1, jitter: 0.15, erase: 0.5}
loss:
  act: {gamma0: 0.13, scale: 20, mining: hard}
  transport: {weight: 0.3}
  contrastive_weight: 0.5
optimizer:
  lr: 0.001
  head_lr: 0.002
  norm_lr: 0.02
  weight_decay: 0.05
  decay: linear
  freeze: [conv1, bn1, layer1]
calibration: {images: 7000, per_camera: true}
winograd: true
epochs: 14
validation: 0.06
validate_every: 2
