# The field's baseline (Luo et al., 2019) for a GPU: ResNet-50 at 256x128 with last stride 1, a
# BatchNorm neck, label smoothing, batch-hard triplets, warm-up and random erasing.
loss:
  act: {enabled: false}
  transport: {weight: 0}
validation: 0.05
validate_every: 10
