# For a site with a thousand tracks or more: four times the training of the defaults.
epochs: 16
self_training: {steps: 100}
