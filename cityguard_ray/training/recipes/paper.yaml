# CityGuard's setting: 120 epochs of AdamW at a global batch of 192, which is --workers 4.
# The paper gives no learning rate or loss weights, so those are the field's usual ones.
model:
  backbone: {name: swin-t}
  fusion: true
  camera_attention: {enabled: true}
sampler: {identities: 12, images: 4}
augment: {jitter: 0.2}
loss: {auxiliary_weight: 0.3, act: {divergence: relative}}
optimizer: {lr: 0.0001, head_lr: 0.00035}
epochs: 120
validation: 0.05
validate_every: 10
