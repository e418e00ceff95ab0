# The paper's setting for SYSU-MM01 and RegDB. Each modality keeps its own mean embedding.
recipe: paper
sampler: {identities: 6, images: 8}
calibration: {per_camera: true}
