# Train one model across sites, and score it on another. Give `--path sites=…` once per site.
# To keep each client on its site's node, add `--pin RESOURCE` once per site.
paths:
  sites:
  target:
  out: runs/federate
  state: runs/federate-sites # On each client's own node, and never a URI.
steps:
  - federate {sites} --target {target} --out {out} --site-state {state} --method co-evo --recipe cpu
