# DINOv2-small at 126x56, with its class token and the mean of its patches.
model:
  backbone: {name: dinov2-s, class_token: true, drop_path: 0.1}
  height: 126
  width: 56
  fusion: true
sampler: {identities: 32, images: 2, similar: 4}
augment: {zoom: 0.1, jitter: 0.15, erase: 0.5}
loss:
  act: {gamma0: 0.13, scale: 20, mining: hard, divergence: relative}
  transport: {weight: 0.3}
  contrastive_weight: 0.5
optimizer:
  lr: 0.0002
  head_lr: 0.002
  layer_decay: 0.85
  decay: linear
  freeze: [patch_embed, pos_embed, cls_token, blocks.0, blocks.1]
calibration: {images: 4000, per_camera: true}
epochs: 16
validation: 0.06
validate_every: 2
