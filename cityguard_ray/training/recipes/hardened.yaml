# With --from a model of the accurate recipe: every image is attacked, more strongly step by step.
recipe: accurate
adversarial: 1
attack: {radius: 2.5, ramp: 0.5}
augment: {erase: 0.2}
sampler: {similar: 1}
optimizer: {lr: 0.0001, head_lr: 0.0005, layer_decay: 1, freeze: []}
epochs: 1
