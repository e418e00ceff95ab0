# With --from a model of the fine-tune recipe: every image is attacked, more strongly step by step.
recipe: fine-tune
adversarial: 1
attack: {radius: 2.5, ramp: 0.3}
augment: {erase: 0.2}
sampler: {similar: 1}
loss: {transport: {weight: 0}}
optimizer: {freeze: []}
epochs: 4
