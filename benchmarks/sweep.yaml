# The paper's parts, put into or taken out of a shorter `accurate` recipe. Each is one setting.
recipe: accurate
settings:
  calibration: {images: 1000}
  epochs: 8
  loss: {transport: {weight: 0}}
  validation: 0.3
vary:
  - {loss.act.alpha: [0.2, 0]}
  - {loss.transport.weight: [1]}
  - {loss.act.enabled: [false], loss.contrastive_weight: [0]}
seeds: [0, 1, 2]
release: {mechanism: [privunit, gaussian], epsilon: [20, 50, 500], dim: [16, 48], draws: 2}
