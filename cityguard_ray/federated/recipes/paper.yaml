# CO-EVO's setting, for GPUs: ResNet-50, anchors through CLIP ViT-B/16, and 60 rounds of SGD.
# The paper does not say when its rate falls, so it falls after rounds 20 and 40.
sampler: {identities: 16, images: 4}
augment: {erase: 0}  # It hurts on unseen cameras.
loss:
  act: {enabled: false}
  transport: {weight: 0}
optimizer: {name: sgd, lr: 0.001, momentum: 0.9, weight_decay: 0.0005, warmup: 0, decay: steps}
anchors: {tokens: 4, epochs: 120, temperature: 0.07, consistency: 0.1}
rounds: 60
epochs: 1
validation: 0.05
validate_every: 5
own: {compare: false}  # It would double the training.
