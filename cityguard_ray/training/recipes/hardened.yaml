# With --from a trained model: every image is attacked, more strongly step by step.
recipe: cpu
adversarial: 1
attack: {radius: 2.5, ramp: 0.3}
augment: {erase: 0.2}
sampler: {similar: 1}
optimizer: {lr: 0.0005, norm_lr: 0.002, freeze: []}
calibration: {images: 4000}
epochs: 4
