# CityGuard's margin, transport and privacy tables, on held-out people of Market-1501's train split.
# Nineteen full runs, each on four GPUs.
paths: {market: , out: runs/paper-sensitivity}
steps:
  - sweep {market} --out {out}/margins --space paper-margins --workers 4 --set device=gpu
  - sweep {market} --out {out}/transport --space paper-transport --workers 4 --set device=gpu
  - sweep {market} --out {out}/privacy --space paper-privacy --workers 4 --set device=gpu
  - report {out}/margins {out}/transport {out}/privacy --out {out}/report.html --overwrite
