# The paper's parts, put into or taken out of the whole `accurate` recipe. Each is one setting.
recipe: accurate
settings:
  calibration: {images: 1000}
  validation: 0.3
vary:
  - {loss.act.alpha: [0.5, 0]}
  - {loss.act.gamma0: [0.35]}
  - {loss.transport.weight: [1]}
  - {loss.act.enabled: [false], loss.contrastive_weight: [0]}
seeds: [0, 1, 2]
release: {mechanism: [privunit, gaussian], epsilon: [10, 20, 30, 50, 100, 500], dim: [16, 32, 64], draws: 2}
