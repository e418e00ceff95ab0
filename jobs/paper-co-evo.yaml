# CO-EVO's protocol I against FedPav: each data set in turn is the unseen target. Needs GPUs.
# `--recipe paper-vit` takes the ViT, and `--set cameras.noise=0.3` corrupts the camera labels.
paths:
  msmt17:
  cuhk02:
  cuhk03:
  market:
  out: runs/paper-co-evo
  state: runs/paper-co-evo-sites # On each client's own node, and never a URI.
steps:
  - >-
    federate {msmt17} {cuhk02} {cuhk03} {market} --protocol I --method co-evo --recipe paper
    --set device=gpu --site-state {state} --out {out}/co-evo
  - >-
    federate {msmt17} {cuhk02} {cuhk03} {market} --protocol I --method fedpav --recipe paper
    --set device=gpu --site-state {state} --out {out}/fedpav
