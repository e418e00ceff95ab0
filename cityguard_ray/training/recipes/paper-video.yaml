# The paper's setting for MARS: the temporal graph learns from clips of four frames.
recipe: paper
model:
  temporal: {enabled: true}
sampler: {identities: 6, images: 8, clip: 4, steps: 200}
cache_mb: 16384
validation: 0.02
