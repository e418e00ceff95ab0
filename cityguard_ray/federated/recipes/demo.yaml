# A few minutes on small synthetic cities. Its anchors come from the small stand-in towers.
recipe: cpu
anchors:
  towers: {kind: stand-in, height: 56, width: 28}
  epochs: 3
cap: {people: 60, images: 8}
calibration: {release_dims: [16, 32, 64]}
rounds: 4
