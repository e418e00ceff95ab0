# CO-EVO's setting with a ViT-B/16 backbone.
recipe: paper
model:
  backbone: {name: vit-b16}
