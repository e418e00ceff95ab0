# The linear fit alone, which takes seconds.
epochs: 0
release_dims: [16, 32, 64]
