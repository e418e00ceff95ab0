# Build a private gallery on the head node's disk. Choose the ε with `cityguard privacy curve`.
paths:
  data: cityguard-demo/city
  model: runs/train
  gallery: runs/gallery
steps:
  - gallery create {gallery} --model {model} --epsilon 50
  - gallery add {gallery} {data}
