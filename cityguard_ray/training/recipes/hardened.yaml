# With --from a trained model: every image is attacked, more strongly step by step.
recipe: accurate
adversarial: 1
attack: {radius: 2.5, ramp: 0.3}
augment: {erase: 0.2}
sampler: {similar: 1}
optimizer: {freeze: []}
blend: 1
epochs: 4
