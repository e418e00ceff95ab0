# With --from an imported model, which already matches people: the cpu recipe at lower rates.
recipe: cpu
optimizer: {lr: 0.0005, norm_lr: 0.002}
calibration: {images: 4000}
