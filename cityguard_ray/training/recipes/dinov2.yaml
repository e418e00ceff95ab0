# Eight of DINOv2-small's twelve blocks at 126x56, for when the start must have a permissive licence.
model:
  backbone: {name: dinov2-s, drop_stages: 4, drop_path: 0.1}
  height: 126
  width: 56
  stripes: 9
  dim: 768
sampler: {identities: 32, images: 2, similar: 4}
augment: {zoom: 0.1, jitter: 0.15, erase: 0.5}
loss:
  act: {gamma0: 0.13, scale: 20, mining: hard, divergence: relative}
  transport: {weight: 0}
  contrastive_weight: 0.5
optimizer:
  lr: 0.0002
  head_lr: 0.002
  layer_decay: 0.85
  decay: linear
  freeze: [patch_embed, pos_embed, cls_token, blocks.0, blocks.1]
calibration: {images: 4000, per_camera: true}
epochs: 10
validation: 0.06
validate_every: 5
